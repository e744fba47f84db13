"""The label file is the one place for decisions, whoever else opens it and wherever the photos go."""

import hashlib
import os
import shutil
import stat
import threading
from pathlib import Path

import pytest
from labelling_app import FILE, OUT, decide, decisions_in, labels_in, names_in, opened, rows_in, save_outside
from reading import labels, read, write

from pipeline.core.errors import CzslError
from pipeline.review import session as session_module
from pipeline.review.edits import Decision

NAMES = {"states": ["red", "blue", "écru"], "objects": ["hat", "cap"]}


@pytest.fixture(autouse=True)
def _shop(tmp_path, monkeypatch):
    (tmp_path / "shop").mkdir()
    monkeypatch.chdir(tmp_path / "shop")
    monkeypatch.setattr(session_module, "PATIENCE", 0)
    write([f"photos/{name}.jpg" for name in "abcd"])


@pytest.fixture
def session():
    session = opened("photos", **NAMES)
    decide(session, "a.jpg", ["red", "hat"], random=True)
    decide(session, "b.jpg", ["écru", "cap"])
    return session


TWO = {"a.jpg": "red hat", "b.jpg": "écru cap"}


def test_a_decision_is_synced_before_it_returns_in_a_table_that_fit_reads(session, monkeypatch):
    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: (synced.append(os.fstat(file).st_ino), fsync(file)))
    decide(session, "c.jpg", OUT)
    assert (synced[0], synced[-1]) == (FILE.stat().st_ino, Path().stat().st_ino)
    first = next(row for row in rows_in() if row["image"])
    assert first.pop("decided").endswith("Z")
    assert first == {
        **{"image": "photos/a.jpg", "state": "red", "object": "hat", "group": "", "rechecked": "", "random": "yes"},
        **{"formerly": "", "content": f"12:{hashlib.sha256(b'photos/a.jpg').hexdigest()}", "czsl_corrections": "3"},
    }
    assert decisions_in()["c.jpg"] == ("(left out)", "(left out)")
    assert labels(read("labels.csv")) == {"a": "red hat", "b": "écru cap"}
    again = opened("photos")
    assert (labels_in(again), again.labels.random) == (TWO | {"c.jpg": "- -"}, {0})


def test_a_decision_that_is_cleared_is_not_trained_on(session):
    decide(session, "a.jpg", None)
    assert labels(read("labels.csv")) == {"b": "écru cap"}


def test_two_projects_in_one_folder_share_nothing_and_a_second_round_keeps_the_first(session):
    write(["more/e.jpg"])
    decide(opened("more", label_file="other.csv", **NAMES), "e.jpg", ["blue", "hat"])
    assert labels(read("other.csv")) == {"e": "blue hat"}
    second = opened("more")
    decide(second, "e.jpg", ["red", "cap"])
    assert labels_in(second) == TWO | {"e.jpg": "red cap"}
    assert labels(read("labels.csv")) == {"a": "red hat", "b": "écru cap", "e": "red cap"}


@pytest.mark.parametrize(
    ("delimiter", "encoding", "above"),
    [(";", "cp1252", ""), ("\t", "utf-16", ""), (",", "utf-8-sig", "Round 2\r\n"), (";", "utf-8", "sep=;\r\n")],
)
def test_a_spreadsheets_edits_order_and_columns_are_taken_in_and_kept(session, delimiter, encoding, above):
    rows = [{"note": "", **row, "sum": ""} for row in reversed(rows_in())]
    rows[0] |= {"state": "Blue", "note": 'ask; "Jo"\nagain', "sum": "=A1+1", "czsl_corrections": "3.0"}
    rows.append({"image": "photos/d.jpg", "state": "tan"})
    save_outside(rows, delimiter, encoding, above)
    decide(session, "c.jpg", ["écru", "hat"])
    assert labels_in(session) == {"a.jpg": "red hat", "b.jpg": "blue cap", "c.jpg": "écru hat", "d.jpg": "tan ?"}
    assert (session.file.edits, session.file.lost) == (1, [])
    decide(session, "b.jpg", ["", "hat"])
    decide(session, "d.jpg", ["", "cap"])
    assert labels(read("labels.csv")) == {"a": "red hat", "b": "Blue hat", "c": "écru hat", "d": "tan cap"}
    decide(session, "b.jpg", None)
    assert "b" not in labels(read("labels.csv"))
    lines = FILE.read_text("utf-8-sig")
    assert lines.startswith(above.strip())
    Path("below.csv").write_text(lines[len(above.replace("\r", "")) :])
    after = rows_in("below.csv", delimiter)
    assert [row["image"] for row in after] == [*(row["image"] for row in rows), "photos/c.jpg"]
    assert (list(after[0]), after[0]["note"], after[0]["sum"]) == (list(rows[0]), rows[0]["note"], "=A1+1")


def test_a_stale_copy_from_a_spreadsheet_loses_no_decision_even_over_a_restart(session):
    stale = rows_in()
    decide(session, "c.jpg", ["blue", "hat"])
    decide(session, "a.jpg", ["blue", ""])
    stale[-1]["object"] = "hat"
    save_outside(stale)
    again = opened("photos")
    assert (labels_in(again), len(again.file.lost)) == ({"a.jpg": "red hat", "b.jpg": "écru hat"}, 2)
    again.restore()
    assert (labels_in(again), again.file.lost) == ({"a.jpg": "blue hat", "b.jpg": "écru hat", "c.jpg": "blue hat"}, [])


def test_a_row_that_is_deleted_on_purpose_is_asked_about_once(session):
    save_outside(rows_in()[:-1])
    assert (labels_in(session), len(session.file.lost)) == ({"a.jpg": "red hat"}, 1)
    session.accept_losses()
    assert opened("photos").file.lost == []


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda whole: b"", "has no column 'czsl_corrections'"),
        (lambda whole: whole[:20], "has no column 'czsl_corrections'"),
        (lambda whole: whole[:-30], "ends in the middle of a row"),
        (lambda whole: whole.replace(b"red", b'"red', 1), "Close the quote"),
        (lambda whole: bytes(range(256)), "not a text table"),
        (lambda whole: whole.replace(b",3\r", b",4\r"), "Upgrade czsl"),
    ],
)
def test_a_file_that_is_half_written_or_unreadable_is_never_written_over(session, spoil, cause):
    whole = FILE.read_bytes()
    save_outside(spoil(whole))
    with pytest.raises(CzslError, match=cause):
        decide(session, "c.jpg", ["red", "hat"])
    assert (FILE.read_bytes(), labels_in(session)) == (spoil(whole), TWO)
    save_outside(whole)
    decide(session, "c.jpg", ["red", "hat"])
    assert (len(decisions_in()), session.file.trouble) == (3, "")


def test_a_file_that_is_cut_between_two_rows_is_left_alone_while_it_is_fresh(session, monkeypatch):
    monkeypatch.setattr("pipeline.review.label_file.SECONDS_TO_SETTLE", 60)
    FILE.write_bytes(start := b"".join(FILE.read_bytes().splitlines(keepends=True)[:-1]))
    with pytest.raises(CzslError, match="Another program is writing"):
        decide(session, "c.jpg", ["red", "hat"])
    assert (FILE.read_bytes(), labels_in(session)) == (start, TWO)


def test_an_edit_that_comes_during_a_save_wins(session, monkeypatch):
    edited = FILE.read_bytes().replace(b"red,hat", b"tan,hat")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: save_outside(edited))
        with pytest.raises(CzslError, match="has just changed"):
            decide(session, "c.jpg", ["red", "hat"])
    assert (FILE.read_bytes(), labels_in(session)) == (edited, TWO | {"a.jpg": "tan hat"})
    assert "b.jpg" in session.file.history.next_step(is_undone=False).title


def test_a_file_that_is_gone_is_written_again_only_when_asked(session):
    whole = FILE.read_bytes()
    FILE.unlink()
    with pytest.raises(CzslError, match="is gone"):
        decide(session, "c.jpg", ["red", "hat"])
    session.restore()
    assert FILE.read_bytes() == whole


def test_a_link_and_its_permissions_are_kept(session):
    target = FILE.rename("../kept.csv")
    target.chmod(0o600)
    FILE.symlink_to(target)
    decide(opened("photos"), "c.jpg", ["red", "hat"])
    assert (FILE.is_symlink(), stat.S_IMODE(target.stat().st_mode), len(labels(read("labels.csv")))) == (True, 0o600, 3)


def test_two_apps_on_one_file_lose_nothing_and_neither_undoes_the_others_correction(session, monkeypatch):
    monkeypatch.setattr(session_module, "PATIENCE", 5)
    write([f"photos/{number}.jpg" for number in range(16)])
    apps = opened("photos"), opened("photos")

    def label(start):
        for number in range(start, 16, 2):
            decide(apps[start], f"{number}.jpg", ["blue", "hat"])

    threads = [threading.Thread(target=label, args=[start]) for start in (0, 1)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert labels_in(apps[0]) == labels_in(apps[1]) == TWO | {f"{number}.jpg": "blue hat" for number in range(16)}
    assert (apps[0].file.edits, apps[0].file.lost) == (0, [])
    decide(apps[0], "c.jpg", ["red", "cap"])
    with pytest.raises(CzslError, match=r"c\.jpg was changed elsewhere"):
        session.edit(lambda editor: editor.decide([Decision(2, ["", ""], ["blue", "hat"])]))
    assert decisions_in()["c.jpg"] == ("red", "cap")


def test_decisions_and_their_undo_follow_photos_that_are_renamed_swapped_and_moved_far(session):
    far = Path(shutil.move("photos", "../far"))
    (far / "a.jpg").rename(far / "new.jpg")
    (far / "b.jpg").rename(far / "a.jpg")
    again = opened(far)
    assert labels_in(again) == {"new.jpg": "red hat", "a.jpg": "écru cap"}
    assert labels(read("labels.csv")) == {"new": "red hat", "a": "écru cap"}
    again.turn_step(redo=False)
    assert (labels_in(again), again.file.lost) == ({"new.jpg": "red hat"}, [])


def test_a_decision_whose_photo_has_changed_is_kept_and_reported_and_labels_nothing(session, caplog):
    write({"photos/a.jpg": "another photo"})
    assert labels_in(opened("photos")) == {"b.jpg": "écru cap"}
    assert "gone or has changed (1): photos/a.jpg" in caplog.text
    write({"photos/back.jpg": "photos/a.jpg"})
    assert labels_in(opened("photos")) == {"back.jpg": "red hat", "b.jpg": "écru cap"}


def test_undo_and_redo_outlive_a_restart_and_spare_a_row_that_was_edited_since(session):
    decide(session, "c.jpg", ["mistyepd", "hat"], names=[(0, "mistyepd")])
    session.close()
    again = opened("photos", **NAMES)
    assert again.turn_step(redo=False) == ("label c.jpg as “mistyepd · hat”", [2], 0)
    assert (labels_in(again), names_in(again)[0]) == (TWO, ["blue", "red", "écru"])
    save_outside(FILE.read_bytes().replace("écru,cap".encode(), b"tan,cap"))
    assert again.turn_step(redo=False)[1:] == ([], 1)
    again.turn_step(redo=False)
    assert labels_in(again) == {"b.jpg": "tan cap"}
    with pytest.raises(CzslError, match="nothing to undo"):
        again.turn_step(redo=False)
    again.turn_step(redo=True)
    assert labels_in(opened("photos")) == {"a.jpg": "red hat", "b.jpg": "tan cap"}


def test_a_damaged_history_costs_no_label(session):
    session.close()
    Path(".labels.csv.history").write_text("damaged" * 100)
    assert labels_in(opened("photos")) == TWO


@pytest.mark.parametrize(("name", "sheets"), [("mine.csv", []), ("mine.csv", ["mine.csv"]), ("mine.xlsx", [])])
def test_the_users_own_sheet_is_never_the_label_file(name, sheets):
    write({name: (mine := "image,state,object\nphotos/a.jpg,red,hat\n")})
    with pytest.raises(CzslError, match=f"{name}.*--labels"):
        opened("photos", label_file=name, sheets=sheets, **NAMES)
    assert (Path(name).read_text(), sorted(os.listdir())) == (mine, [name, "photos"])  # noqa: PTH208


def old_table(version, **decisions):
    lines = [f"image,state,object,group,rechecked,{'content,' * (version > 1)}czsl_corrections"]
    for name, cells in decisions.items():
        photo = Path(f"photos/{name}.jpg")
        content = f"12:{hashlib.sha256(photo.read_bytes()).hexdigest()}," * (version > 1)
        lines.append(f"{photo.absolute()},{cells},,yes,{content}{version}")
    return "\n".join(lines)


@pytest.mark.parametrize("version", [1, 2])
def test_corrections_of_earlier_releases_open_as_the_label_file_or_are_taken_into_it(version):
    first = old_table(version, a="red,hat", b=",", c=",cap")
    write({"labels.csv": first, "1.csv": first, "2.csv": old_table(version, a="blue,hat", d="red,cap")})
    decide(session := opened("photos"), "d.jpg", ["red", "hat"])
    assert labels_in(session) == {"a.jpg": "red hat", "b.jpg": "- -", "c.jpg": "- cap", "d.jpg": "red hat"}
    assert labels(read("labels.csv")) == {"a": "red hat", "c": "- cap", "d": "red hat"}
    decide(opened("photos", "1.csv", "2.csv", label_file="new.csv"), "d.jpg", ["blue", "cap"])
    session = opened("photos", "1.csv", "2.csv", label_file="new.csv")
    assert labels_in(session) == {"a.jpg": "blue hat", "b.jpg": "- -", "c.jpg": "- cap", "d.jpg": "blue cap"}
    assert (Path("1.csv").read_text(), session.labels.rechecked) == (first, {0, 1, 2})
