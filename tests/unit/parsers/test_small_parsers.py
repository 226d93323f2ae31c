import pytest
from hypothesis import given
from hypothesis import strategies as st

from finishd_parsers.hostlist import compress_hostlist, expand_hostlist
from finishd_parsers.units import gpu_count, parse_duration_s, parse_size_bytes, parse_tres


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("gpu[09-10,7],login", "gpu09 gpu10 gpu7 login"),
        ("r[1-2]n[9-10]-ib", "r1n9-ib r1n10-ib r2n9-ib r2n10-ib"),
        ("(null)", ""),
        ("None assigned", ""),
    ],
)
def test_a_host_list_expands_in_slurms_order(text, names):
    assert expand_hostlist(text) == tuple(names.split())


@pytest.mark.parametrize(
    "text",
    [
        "n[1-999999999]",
        "n[1-999]m[1-999]",
        "n[1-60000],m[1-60000]",
        "n[3-1]",
        "n[1",
        "n[]",
        "n[1,]",
    ],
)
def test_a_huge_or_broken_host_list_is_refused(text):
    with pytest.raises(ValueError, match="host"):
        expand_hostlist(text)


@given(
    st.lists(
        st.builds(
            "{}{:0{}}{}".format,
            st.sampled_from(["n", "r1n"]),
            st.integers(7, 11),
            st.integers(1, 3),
            st.sampled_from(["", "", "-ib"]),
        )
    )
)
def test_a_compressed_list_expands_to_the_same_names(names):
    assert expand_hostlist(compress_hostlist(names)) == tuple(names)


def test_runs_of_hosts_are_compressed():
    assert compress_hostlist(["gpu08", "gpu09", "gpu10", "gpu12", "login"]) == "gpu[08-10,12],login"


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("256M", 2**28),
        ("1.5G", 3 * 2**29),
        ("4000Mc", 4000 * 2**20),
        ("2", 2**21),
        ("", None),
        ("9" * 18 + "P", None),
    ],
)
def test_sizes_are_binary(text, size):
    assert parse_size_bytes(text) == size


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("30", 1800),
        ("02:03.5", 123),
        ("01:02:03", 3723),
        ("2-03", 183600),
        ("1-00:00:05", 86405),
        ("UNLIMITED", None),
    ],
)
def test_durations_take_every_form_of_slurms(text, seconds):
    assert parse_duration_s(text) == seconds


@pytest.mark.parametrize(
    ("tres", "count"),
    [
        ("gres/gpu:a100=4,gres/gpu=4", 4),
        ("gres/gpu:a=1,gres/gpu:b=2", 3),
        ("cpu=1,gres/gpumem=8G", None),
    ],
)
def test_typed_gpus_are_not_counted_twice(tres, count):
    assert gpu_count(parse_tres(tres)) == count
