"""A site's folder of SKU files."""

EIGHT = "extends: hgx-h100\n"
FOUR = "extends: hgx-h100\ngpus: {count: 4}\n"


def write_skus(folder, **files):
    """Each keyword is a file's name without .yaml. Returns the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / f"{name}.yaml").write_text(content)
    return folder


def for_hosts(hosts, content=EIGHT):
    return f'{content}recognise: {{hosts: "{hosts}"}}\n'


def for_product(product, content=EIGHT):
    return f"{content}recognise: {{product: {product}}}\n"
