"""The lines of the kernel's log and of the system's, by the stamp that they start with."""

import re

_SYSLOG_TIME = r"(?:[^\W\d]+\.? +\d\d? \d\d:\d\d:\d\d\S{0,8}|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\S{0,16})"
_SYSLOG = rf"{_SYSLOG_TIME} \S{{1,64}} "
_PROGRAM = r"[\w@./()-]{1,64}(?:\[\d+\])?: "
_UPTIME = r"(?:<\d+>)?\[ *\+?\d+\.\d+\]"
_OTHER_STAMPS = (
    r"\d+,\d+,\d+,[^;\n]*;|\[\w+\.? +\w+\.? +\d+ [\d:]{8} \d{4}\] |\[\w{3} ?\d+ \d\d:\d\d\] |kern *:\w+ *: "
    r"|\d{4}-\d\d-\d\dT[\d:]{8},\d+"
)
# `dmesg -t` and `journalctl -o cat` print no stamp.
_WITHOUT_A_STAMP = r"NVRM[: ]|Linux version \d|(?:mlx\d_core|pcieport|nvidia) \w{4}:\w\w:|EDAC MC\d"
_KERNEL = rf"{_UPTIME} (?![\w-]+\[\d+\]: )|{_OTHER_STAMPS}|(?:{_SYSLOG})?kernel: (?![\d\"'<>=])|{_WITHOUT_A_STAMP}"
_MARGIN = r"[ \t>]*"
KERNEL_LINE = re.compile(f"{_MARGIN}(?:{_KERNEL})")
SYSTEM_LINE = re.compile(rf"{_MARGIN}(?:{_SYSLOG}{_PROGRAM}|{_UPTIME}|-- (?:Boot|Reboot|Logs begin|Journal begins) )")
SYSLOG_HOST = re.compile(rf"^{_SYSLOG_TIME} (\S{{1,64}}) {_PROGRAM}", re.MULTILINE)
# These write most of a system's log, and never a tool's output.
_DAEMONS = r"systemd|kubelet|containerd|dockerd|sshd|CRON|NetworkManager|networkd|audit|rsyslogd|chronyd|avahi|slurmd"
_PLAIN_DMESG = r"\[[ 0-9]+\.[0-9]+\] [^\[ \n]* "  # Most lines of a large log. It is tried first, since it is quick.
_OTHER_LINE = re.compile(rf"\n(?!{_PLAIN_DMESG}|{_KERNEL}|{_SYSLOG}(?:{_DAEMONS}))(.*)")


def other_lines(text: str) -> list[str]:
    """Those that may be a tool's. A large log has next to none."""
    return _OTHER_LINE.findall(f"\n{text}")


def has_a_kernel_line(text: str) -> bool:
    return re.search(rf"\n{KERNEL_LINE.pattern}", f"\n{text}") is not None
