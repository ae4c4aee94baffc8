"""What the manifest of the recorded output expects of a file."""

import re


def numbers(pattern, text):
    return [float(each) for each in re.search(pattern, text).groups()]
