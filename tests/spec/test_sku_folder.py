"""Which files of a folder are SKUs, and which of them is a node's."""

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.facts import Cpu, Node
from pytest_gpuaccept.spec.choice import NoSku, Signs, choose
from pytest_gpuaccept.spec.provenance import is_copy_of
from pytest_gpuaccept.spec.sku import Sku, load_sku
from pytest_gpuaccept.spec.sku_folder import SkuFolder, load_folder, load_sku_or_folder
from tests.helpers.sku_folders import EIGHT, FOUR, for_hosts, for_product, write_skus

H100, A100 = (0x2330, None), (0x20B2, None)
NODE = Node(hostname="gpu01", product="PowerEdge XE9680", cpu=Cpu(model="Intel Xeon 8480C"))


@pytest.fixture
def chosen(tmp_path):
    """The SKU's name, or why there is none."""

    def run(files, gpus=(H100,), **facts):
        node = replace(NODE, **facts)
        found = choose(load_folder(write_skus(tmp_path / "skus", **files)), Signs(node.hostname, gpus, node))
        return found if isinstance(found, NoSku) else found.name

    return run


def names(folder):
    return [sku.name for sku in load_folder(folder).skus.values()]


@pytest.mark.parametrize(
    ("listed", "name", "fits"),
    [
        ("gpu[01-04]", "gpu01.example.org", True),
        ("gpu[01-04].example.org", "gpu01", True),
        ("gpu01.example.org", "GPU01.Example.org.", True),
        ("gpu01.east.example.org", "gpu01.west.example.org", False),
        ("gpu[01-04]", "gpu1", False),
        ("gpu[01-04]!gpu02", "gpu02", False),
        ("10.0.0.[1-4]", "10.0.0.4", True),
        ("10.0.0.[1-4]", "10.0.0.5", False),
    ],
)
def test_a_host_is_listed_with_or_without_its_domain(chosen, listed, name, fits):
    assert (chosen({"big": for_hosts(listed)}, hostname=name) == "big") == fits


def test_the_launchers_name_goes_before_the_nodes_own(chosen):
    files = {"big": for_hosts("gpu01"), "small": for_hosts("gpu02", FOUR)}

    assert chosen(files, hostname="10.0.0.7", own_hostname="gpu02") == "small"
    assert chosen(files, hostname="gpu01", own_hostname="gpu02") == "big"


@pytest.mark.parametrize("gpus", [(H100,), (A100,), ()])
def test_a_listed_node_is_held_to_its_file_whatever_gpus_it_has(chosen, gpus):
    assert chosen({"big": for_hosts("gpu01"), "small": for_hosts("gpu02", FOUR)}, gpus) == "big"


def test_files_that_differ_only_in_the_number_of_parts_both_fit(chosen):
    found = chosen({"big": for_product("XE9680"), "small": for_product("XE9680", FOUR)})

    assert found.message.startswith("2 SKU files recognise gpu01 (") and "big.yaml, small.yaml" in found.message


def test_a_node_that_lost_all_gpus_is_no_host_without_gpus(chosen):
    files = {"big": for_product("XE9680"), "host": for_product("XE9680", "extends: cpu-only\n")}

    assert chosen(files) == "big"
    assert "big.yaml, host.yaml" in chosen(files, gpus=()).message


def test_the_gpus_model_tells_two_files_apart(chosen):
    files = {"new": for_product("XE9680"), "old": for_product("XE9680", "gpus: {model: a100-sxm4-80gb, count: 8}\n")}

    assert (chosen(files), chosen(files, gpus=(A100,))) == ("new", "old")


def test_a_listed_node_of_another_product_falls_to_no_other_file(chosen):
    found = chosen({"dgx": for_hosts("gpu01", "extends: dgx-h100\n"), "dell": for_product("XE9680")})

    assert found.message.endswith("dgx.yaml lists it, but is for the product DGX H100.")


def test_a_list_does_not_win_over_another_file_that_fits(chosen):
    assert "2 SKU files" in chosen({"all": for_product("XE9680"), "one": for_hosts("gpu01")}).message


def test_the_message_says_what_the_node_is_and_why_each_file_does_not_fit(chosen):
    files = {"a": for_hosts("x[1-9]"), "b": "extends: dgx-h100\n", "c": f"{EIGHT}recognise: {{cpu: EPYC}}", "d": EIGHT}

    assert chosen(files).message == (
        "No SKU file recognises gpu01 (product: PowerEdge XE9680; CPU: Intel Xeon 8480C; GPUs: PCI id 2330): "
        "a.yaml is for the hosts x[1-9]; b.yaml is for the product DGX H100; c.yaml is for the CPU EPYC; "
        "d.yaml has no 'recognise'."
    )


def test_a_sandbox_is_recognised_only_by_its_name(chosen):
    assert "a sandbox hides the machine" in chosen({"big": for_product("XE9680")}, sandboxed=True).message
    assert chosen({"big": for_hosts("gpu01")}, sandboxed=True) == "big"


def test_a_clouds_sizes_are_told_apart_but_a_halved_machine_is_not_the_smaller_one(chosen):
    size = "recognise: {{platform: google}}\ncpu: {{count: {}}}\nmemory: {{total: {} GiB}}\n".format
    files = {"big": EIGHT + size(16, 200), "small": FOUR + size(8, 100)}

    def of(cpus, memory_gib):
        return chosen(files, platform="google", cpu=Cpu(online=tuple(range(cpus))), memory_bytes=memory_gib << 30)

    assert (of(16, 200), of(14, 200), of(8, 100)) == ("big", "big", "small")
    assert "small.yaml is for a machine with less memory" in of(8, 200).message


def test_a_base_recognises_nothing_unless_it_says_so_itself(chosen):
    files = {"base": "extends: dgx-h100\n", "east": for_hosts("gpu01", "extends: base\n")}
    dgx = {"platform": "dgx", "product": "DGXH100"}

    assert chosen(files, **dgx) == "east"
    assert isinstance(chosen(files, hostname="gpu02", **dgx), NoSku)
    assert chosen(files | {"base": for_hosts("gpu02", files["base"])}, hostname="gpu02", **dgx) == "base"


def test_other_files_in_the_folder_are_left_alone(tmp_path):
    folder = write_skus(
        tmp_path / "skus",
        big=for_hosts("gpu01", "gpus: {model: card.yaml, count: 8}\n"),
        card="extends: h100-sxm\n",
        nightly="extends: standard\n",
        own_plan="checks: [inventory]\n",
        waivers="- {node: gpu01, check: pcie.link, reason: x, approver: y, expires: 2030-01-01}\n",
        none_waived="waivers: []\n",
    )
    (folder / "SMALL.YML").write_text(for_hosts("gpu02", FOUR))
    write_skus(folder / "old", broken="]")
    for name in ("README.md", "big.yaml~", "big.yaml.bak", ".big.yaml.swp", "#big.yaml#", ".#big.yaml", "._big.yaml"):
        (folder / name).write_text("]")

    assert names(folder) == ["SMALL", "big"]


def test_a_config_maps_links_are_followed(tmp_path):
    folder = tmp_path / "skus"
    write_skus(folder / "..2030_01_01", base="extends: dgx-h100\n", big=for_hosts("gpu01", "extends: base\n"))
    (folder / "..data").symlink_to("..2030_01_01")
    for name in ("base.yaml", "big.yaml"):
        (folder / name).symlink_to(f"..data/{name}")

    assert names(folder) == ["big"]


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({}, "holds no SKU file"),
        ({"waivers": "waivers: []"}, "holds no SKU file"),
        ({"a": EIGHT, "b": "gpus: [\n"}, r"b\.yaml:\d: not valid YAML"),
        ({"a": EIGHT, "b": ""}, r"b\.yaml:1: holds no settings"),
        ({"a": EIGHT, "b": for_hosts("gpu[01-")}, r"b\.yaml:2: hosts: .* is not a host list"),
        ({"a": EIGHT, "b": f"{EIGHT}checks: [pcie]\n"}, "unknown key 'checks'"),
        ({"a": EIGHT, "b": "extends: c\n", "c": "extends: b\n"}, "runs in a loop"),
        ({"a": f"{EIGHT}name: x\n", "a copy": f"{EIGHT}name: x\n"}, "are both called x"),
    ],
)
def test_a_folder_with_a_mistake_is_refused(tmp_path, files, said):
    with pytest.raises(BadInput, match=said):
        load_folder(write_skus(tmp_path / "skus", **files))


def test_a_link_to_nothing_is_a_mistake(tmp_path):
    (write_skus(tmp_path / "skus", big=EIGHT) / "small.yaml").symlink_to("gone")

    with pytest.raises(BadInput, match=r"small\.yaml"):
        load_folder(tmp_path / "skus")


def test_a_shipped_name_or_a_file_wins_over_a_folder_unless_it_has_a_slash(tmp_path, monkeypatch):
    monkeypatch.chdir(write_skus(tmp_path, ours=EIGHT))
    for name in ("dgx-h100", "ours"):
        write_skus(tmp_path / name, big=EIGHT)
        assert isinstance(load_sku_or_folder(name), Sku)
        assert isinstance(load_sku_or_folder(f"{name}/"), SkuFolder)
    with pytest.raises(BadInput):
        load_sku_or_folder("")


@pytest.mark.parametrize("parent", ["extends: dgx-h100\n", EIGHT])
def test_with_other_hosts_it_is_the_same_sku(tmp_path, parent):
    contents = (parent, for_hosts("gpu01", parent), for_hosts("gpu[01-02]", parent))
    skus = [load_sku(str(write_skus(tmp_path / str(n), big=each) / "big.yaml")) for n, each in enumerate(contents)]

    assert len({sku.sha256 for sku in skus}) == 1
    assert is_copy_of(skus[2], skus[1])


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"a": for_hosts("n[1-4]"), "b": for_hosts("n[3-6].example.org", FOUR)}, "b.yaml both list n[3-4]."),
        ({"a": for_product("XE9680"), "b": for_product("XE96", FOUR)}, "b.yaml recognise the same nodes"),
        ({"a": "extends: dgx-h100\n", "b": for_hosts("n1", "extends: dgx-h100\n")}, "recognise the same nodes"),
        ({"a": for_product("R760"), "b": for_product("R760", "extends: cpu-only\n")}, "recognise the same nodes"),
        ({"a": for_hosts("n1"), "b": FOUR}, "b.yaml: it recognises no node"),
        ({"a": "gpu: {}\n", "b": "cpus: {}\n"}, "b.yaml:1: unknown key 'cpus'"),
    ],
)
def test_sku_check_finds_what_would_make_nodes_incomplete(cli, tmp_path, files, said):
    run = cli("sku", "check", write_skus(tmp_path / "skus", **files))

    assert run.code == 4 and said in run.output


def test_sku_check_and_show_account_for_a_sound_folder(cli, tmp_path):
    files = {"east": for_hosts("n[1-4]", "extends: base\n"), "west": for_hosts("n5", "extends: base\n")}
    write_skus(
        tmp_path / "skus", base="extends: dgx-h100\n", dell=for_product("XE9680"), old="extends: dgx-a100", **files
    )

    checked, shown = cli("sku", "check", "skus"), cli("sku", "show", "skus")

    assert checked.code == 0 and "base.yaml: a base for other files" in checked.output
    assert [line.split()[1] for line in shown.output.splitlines()] == ["SKU", "dell", "east", "old", "west"]
    assert "platform dgx; product DGX H100; hosts n[1-4]" in shown.output


def test_a_node_with_gpus_is_not_held_to_a_file_for_nodes_without_any(chosen):
    files = {"storage": "extends: cpu-only\nrecognise: {hosts: gpu01}\n"}

    assert "storage.yaml lists it, but is for nodes without GPUs" in chosen(files).message
    assert chosen(files, ()) == "storage"


def test_a_node_that_only_a_base_would_fit_is_told_so(chosen):
    found = chosen({"big": EIGHT, "old": for_hosts("gpu09", "extends: big.yaml\n")})

    assert "big.yaml is only a base" in found.message
