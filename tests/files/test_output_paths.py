"""Which file is written, and who may read it."""

import os
import shutil
import stat
import struct
import sys

import pandas as pd
import pytest
from pytest import approx

import sheetml
from sheetml.files import output_paths
from sheetml.files.permissions import Permissions
from tests.workbook_files import load_cached_values, write_line_fit

posix_only = pytest.mark.skipif(os.name == "nt", reason="Windows has no modes, and few links")


@pytest.fixture
def path(tmp_path):
    previous_umask = os.umask(0o022)
    yield write_line_fit(tmp_path / "line.xlsx")
    os.umask(previous_umask)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_paths_are_those_of_the_opened_file_after_chdir(path, monkeypatch):
    (path.parent / "other").mkdir()
    other_path = shutil.copy(path, path.parent / "other" / path.name)
    expected = other_path.read_bytes()
    monkeypatch.chdir(path.parent)
    result, watch = sheetml.fit(path.name), sheetml.watch(path.name, output="w.xlsx", poll=0.01)
    next(watch)
    monkeypatch.chdir(other_path.parent)
    assert result.save() == path.with_name("line.fit.xlsx")
    with pytest.raises(sheetml.SheetmlError, match="is the input"):
        result.save(path)
    result.save(in_place=True)
    assert load_cached_values(path)["S"]["B2"].value == approx(1.99)
    assert next(watch).output == path.with_name("w.xlsx")
    assert (list(other_path.parent.iterdir()), other_path.read_bytes()) == ([other_path], expected)


@posix_only
def test_in_place_writes_the_file_that_the_link_had_when_opened(path):
    link, other_path = path.with_name("latest.xlsx"), write_line_fit(path.with_name("other.xlsx"))
    link.symlink_to(path)
    book = sheetml.load(link)
    book["E1"] = 1
    assert book.save(in_place=True) == link and link.is_symlink()
    link.unlink()
    link.symlink_to(other_path)
    book["E1"] = 2
    book.save(in_place=True)
    assert [
        load_cached_values(output_path)["S"]["E1"].value for output_path in (path, other_path)
    ] == [2, None]


def test_in_place_does_not_overwrite_another_save(path):
    first_book, second_book = sheetml.load(path), sheetml.load(path)
    result = sheetml.fit(second_book)
    first_book["E1"] = "newer"
    first_book.save(in_place=True)
    for save in (
        second_book.save,
        result.save,
        lambda **options: sheetml.fit(second_book, **options),
    ):
        with pytest.raises(sheetml.SheetmlError, match="saved since it was read"):
            save(in_place=True)
    assert (load_cached_values(path)["S"]["E1"].value, list(path.parent.iterdir())) == (
        "newer",
        [path],
    )


def test_one_book_saves_in_place_repeatedly_but_not_an_older_state(path):
    book = sheetml.load(path)
    # A file that was only touched has no newer content.
    os.utime(path, (1, 1))
    result = sheetml.fit(book, in_place=True)
    result.save(in_place=True)
    for value in (1, 2):
        book["E1"] = value
        book.save(in_place=True)
    with pytest.raises(sheetml.SheetmlError, match="saved since it was read"):
        result.save(in_place=True)
    sheetml.fit(book, in_place=True)
    assert load_cached_values(path)["S"]["E1"].value == 2


def test_in_place_rejects_a_deleted_input(path):
    book = sheetml.load(path)
    path.unlink()
    with pytest.raises(sheetml.SheetmlError, match="does not exist"):
        book.save(in_place=True)


def test_default_name_skips_one_that_another_run_is_writing(path):
    with output_paths.reserve_output(None, output_paths.get_default_fit_path(path)) as reserved:
        assert reserved.name == "line.fit.xlsx"
        assert sheetml.fit(path, output=True).output.name == "line.fit-2.xlsx"
        assert next(sheetml.watch(path)).output.name == "line.fit-3.xlsx"
    assert len(list(path.parent.iterdir())) == 3


@posix_only
@pytest.mark.parametrize(
    ("mode", "expected"), [(0o600, 0o600), (0o640, 0o640), (0o400, 0o600), (0o777, 0o644)]
)
def test_copy_is_as_private_as_the_workbook(path, mode, expected):
    existing = write_line_fit(path.with_name("existing.xlsx"))
    path.chmod(mode)
    assert get_mode(sheetml.fit(path).save()) == expected
    assert get_mode(sheetml.calc(path, output=existing).output) == expected


@posix_only
def test_copy_is_as_private_as_the_data_file(path):
    data = path.with_name("data.csv")
    pd.DataFrame({"x": [1, 2, 3], "y": [2, 5, 6]}).to_csv(data, index=False)
    data.chmod(0o600)
    book = sheetml.load(path)
    assert get_mode(sheetml.fit(book, data=data).save()) == 0o600
    assert get_mode(book.save(path.with_name("copy.xlsx"))) == 0o600


def test_group_access_does_not_pass_to_another_group():
    finance, staff = Permissions(0o640, 10), Permissions(0o664, 20)
    assert finance.get_mode(20) == 0o600
    assert staff.intersect(finance).get_mode(20) == 0o600
    assert finance.intersect(staff).get_mode(10) == 0o640
    # Members of a group that is denied access would count as others in another group.
    assert Permissions(0o604, 10).get_mode(20) == 0o600


@posix_only
def test_every_command_keeps_private_data_private(path):
    data = path.with_name("data.csv")
    frame = pd.DataFrame({"x": [1, 2, 3, 4, 5, 7], "y": [2, 5, 6, 9, 9, 15], "g": ["a", "b"] * 3})
    frame.to_csv(data, index=False)
    public_model = sheetml.new("linear", frame, target="y", features="x", fit=True)
    public_model = public_model.save(path.with_name("public.xlsx"))
    data.chmod(0o600)
    model = sheetml.new("linear", data, target="y", features="x", fit=True, output=True).output
    directory = path.with_name("fits")
    output_files = [
        model,
        sheetml.report(model).output,
        *(
            sheetml.predict(public_model, data).save(path.with_name(name))
            for name in ("p.csv", "p.xlsx")
        ),
        sheetml.fit_many(path, data=data, by="g", output=True, workbooks=directory, jobs=1).output,
        *directory.iterdir(),
    ]
    assert (get_mode(public_model), [get_mode(output_path) for output_path in output_files]) == (
        0o644,
        [0o600] * 7,
    )


def set_other_group(path):
    groups = [4321] if os.geteuid() == 0 else set(os.getgroups()) - {path.stat().st_gid}
    if not groups:
        pytest.skip("The user is in only one group")
    os.chown(path, -1, group_id := min(groups))
    return group_id


@posix_only
def test_outputs_keep_the_group_that_may_read_the_input(path):
    expected = set_other_group(path), 0o640
    path.chmod(0o640)
    for output in (sheetml.fit(path).save(), sheetml.fit(path, in_place=True).output):
        assert (output.stat().st_gid, get_mode(output)) == expected


@posix_only
def test_group_that_cannot_be_kept_gets_no_access(path, monkeypatch):
    def deny(*_):
        raise PermissionError

    set_other_group(path)
    path.chmod(0o640)
    monkeypatch.setattr(os, "chown", deny)
    assert get_mode(sheetml.fit(path).save()) == 0o600


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has ACLs in extended attributes")
def test_access_control_list_stays_in_place_and_does_not_open_a_copy_to_the_group(path):
    # The owner, the user 4321, the group, the mask and the others: tag, permissions and id.
    entries = [(1, 6, -1), (2, 4, 4321), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("The file system has no ACLs")
    assert (get_mode(path), get_mode(sheetml.fit(path).save())) == (0o640, 0o600)
    sheetml.fit(path, in_place=True)
    assert os.getxattr(path, "system.posix_acl_access") == acl
