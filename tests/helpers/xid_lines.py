"""Made-up Xids, as NVIDIA's driver logs them."""


def xid(code, text, address="0000:3b:00"):
    return f"[ 9.1] NVRM: Xid (PCI:{address}): {code}, {text}\n"


def exception(program, tpc=5, pid=7, address="0000:3b:00"):
    return xid(
        13, f"pid={pid}, name={program}, Graphics SM Warp Exception on (GPC 3, TPC {tpc}, SM 1): Illegal", address
    )
