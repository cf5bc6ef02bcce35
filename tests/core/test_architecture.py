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
