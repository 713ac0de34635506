from fnmatch import fnmatchcase

import pytest

from lifecycle.analysis.names import Names


def titles(patterns, names):
    grouping = Names(patterns)
    keys = [grouping.key(name) for name in names.split()]
    for name, key in zip(names.split(), keys, strict=True):
        assert fnmatchcase(name.lower(), grouping.glob(key).lower())
    return " ".join(dict.fromkeys(map(grouping.title, keys)))


@pytest.mark.parametrize(
    ("patterns", "names", "expected"),
    [
        ([], "star_s1 star_s2 a[1]", "star_s1 star_s2 a[1]"),
        (["auto"], "star_s1 star_s2 star_s10 star_solo", "star_s* star_solo"),
        (["auto"], "bowtie2 bowtie2 hisat2", "bowtie2 hisat2"),
        (["auto"], "SRR12_trim SRR7_trim SRR7_map", "SRR*_trim SRR7_map"),
        (["auto"], "bwa/0.7.17 bwa/0.8 x[1] x[22]", "bwa/* x[*]"),
        (["star_*", "*"], "star_liver STAR_lung bwa", "star_* *"),
        (["auto", "star_*"], "star_liver star_1 bwa_1 bwa_2", "star_* bwa_*"),
    ],
)
def test_which_names_are_one_tool(patterns, names, expected):
    assert titles(patterns, names) == expected


def test_an_automatic_glob_needs_a_digit():
    names = Names(["auto"])
    (key,) = {names.key("star_s1"), names.key("star_s2")}
    assert names.glob(key) == "star_s[0-9]*"
