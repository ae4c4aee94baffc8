"""Many runs over time: the database that keeps them, and what in them needs attention."""
