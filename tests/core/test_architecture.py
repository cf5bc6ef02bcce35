import pytest

from lnas import Architecture, InputError

DARTS_V2 = (
    "Genotype(normal=[('sep_conv_3x3', 0), ('sep_conv_3x3', 1), ('sep_conv_3x3', 0), ('sep_conv_3x3', 1), "
    "('sep_conv_3x3', 1), ('skip_connect', 0), ('skip_connect', 0), ('dil_conv_3x3', 2)], normal_concat=range(2, 6), "
    "reduce=[('max_pool_3x3', 0), ('max_pool_3x3', 1), ('skip_connect', 2), ('max_pool_3x3', 1), "
    "('max_pool_3x3', 0), ('skip_connect', 2), ('skip_connect', 2), ('max_pool_3x3', 1)], reduce_concat=[2, 3, 4, 5])"
)


@pytest.mark.parametrize(
    "text",
    [
        DARTS_V2,
        f"DARTS_V2 = {DARTS_V2}",
        f"03/14 09:26:53 AM genotype = {DARTS_V2}\n",
        "\ufeff" + DARTS_V2.replace("], ", "],\r\n    ").replace("'", '"'),
        "DARTS-V2",
    ],
)
def test_a_genotype_as_people_paste_it(text, tmp_path):
    (tmp_path / "cell.txt").write_bytes(text.encode())
    assert Architecture.parse(text) == Architecture.load(tmp_path / "cell.txt") == Architecture.parse("darts_v2")


GENOTYPES = f"""from collections import namedtuple

Genotype = namedtuple('Genotype', 'normal normal_concat reduce reduce_concat')
PRIMITIVES = ['none', 'max_pool_3x3']
Other = {DARTS_V2.replace("max_pool", "avg_pool")}
Unfinished = Genotype(normal=[])
DARTS_V2 = {DARTS_V2}
# DARTS_V2 = {DARTS_V2.replace("dil_conv", "sep_conv")}
DARTS = DARTS_V2
"""


@pytest.mark.parametrize("pick", [":DARTS_V2", "::darts_v2", ":DARTS"])
def test_one_genotype_of_a_whole_file_is_picked_by_name(tmp_path, pick):
    (path := tmp_path / "genotypes.py").write_text(GENOTYPES)
    assert Architecture.load(f"{path}{pick}") == Architecture.parse("darts_v2") != Architecture.load(f"{path}:Other")
    for source in (path, f"{path}:PRIMITIVES"):
        with pytest.raises(InputError, match="Other, Unfinished, DARTS_V2, DARTS"):
            Architecture.load(source)


def test_a_genotype_in_a_comment_does_not_count_but_a_logs_many_are_ambiguous():
    other = DARTS_V2.replace("max_pool", "avg_pool")
    assert Architecture.parse(f"# OLD = {other}\nNEW = {DARTS_V2}") == Architecture.parse("darts_v2")
    with pytest.raises(InputError, match="Keep one"):
        Architecture.parse(f"genotype = {other}\ngenotype = {DARTS_V2}")


def test_a_genotype_is_never_run(tmp_path):
    with pytest.raises(InputError):
        Architecture.parse(DARTS_V2.replace("range(2, 6)", f"open({str(tmp_path / 'made')!r}, 'w')"))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("darts_v3", "Did you mean darts_v2"),
        ('{"format": 2, "architecture": "darts_v2"}', "Upgrade"),
        (DARTS_V2.replace("('dil_conv_3x3', 2)", "('dil_conv_3x3', 7)"), "cannot read node 7"),
        ("missing/architecture.json", "does not exist"),
    ],
)
def test_refusals(text, words):
    with pytest.raises(InputError, match=words):
        Architecture.load(text)
