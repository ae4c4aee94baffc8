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
_WITHOUT_A_STAMP = r" *NVRM[: ]|Linux version \d|(?:mlx\d_core|pcieport|nvidia) \w{4}:\w\w:|EDAC MC\d"
_KERNEL = rf"{_UPTIME} (?![\w-]+\[\d+\]: )|{_OTHER_STAMPS}|(?:{_SYSLOG})?kernel: (?![\d\"'<>=])|{_WITHOUT_A_STAMP}"
KERNEL_LINE = re.compile(_KERNEL)
SYSTEM_LINE = re.compile(rf"{_SYSLOG}{_PROGRAM}|{_UPTIME}|-- (?:Boot|Reboot|Logs begin|Journal begins) ")
SYSLOG_HOST = re.compile(rf"^{_SYSLOG_TIME} (\S{{1,64}}) {_PROGRAM}", re.MULTILINE)
