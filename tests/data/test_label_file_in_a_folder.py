"""The labelling app's table is read only where it is named, and never as a folder's own table."""

from reading import labels, read, write

DECISIONS = "image,state,object,czsl_corrections\nred hat/a.jpg,(left out),(left out),3\n"


def test_a_label_file_in_a_folder_is_mentioned_and_not_taken_for_its_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(["shop/red hat/a.jpg", "shop/blue cap/b.jpg"])
    write({"shop/reviewed.csv": DECISIONS})
    found = read("shop")
    assert (labels(found), found.findings[-1].items) == ({"a": "red hat", "b": "blue cap"}, ["reviewed.csv"])
    assert labels(read("shop", "shop/reviewed.csv")) == {"b": "blue cap"}
