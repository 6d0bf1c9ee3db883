import pytest

from hstorch.errors import SettingError
from hstorch.images.labels import is_good, read_labels

PATHS = ["0.jpg", "1.jpg", "a/café, 2.png", "clip.mp4#0", "clip.mp4#5"]
RIGHT = dict(zip(PATHS, ["good", "dent", "dent", "good", "good"], strict=True))
ROWS = '0.jpg,good\n1.jpg,dent\n"a/café, 2.png",dent\nclip.mp4,good\n'


@pytest.fixture
def read(tmp_path):
    (tmp_path / "test").mkdir()

    def read(content, paths=PATHS, kind="hso"):
        (tmp_path / "labels.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_labels(tmp_path / "labels.csv", paths, kind, str(tmp_path / "test"))

    return read


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        "\ufeffFile,Label\r\n" + ROWS.replace("\n", "\r\n"),
        "Prüfung, Mai\n\n,\nDatei,Befund\n" + ROWS.replace("\n", "\r") + ",\n",
        "sep=;\npath;label\n0.jpg;good\n1.jpg;dent\na/café, 2.png;Dent\nclip.mp4;GOOD.",
        "good\t0.jpg\ndent\t1.jpg\ndent\ta\\cafe\u0301, 2.png\n\uff47ood\u200b\tclip.mp4\n",
        'n,kind,path,label\n0,x,0.JPG, good \n1,x,./1.jpg,dent\n2,x, "café, 2.png",dent\n3,x,clip.mp4,good,\n',
        'id,class\n0,good\n1,dent\n"café, 2",dent\nclip,good\n',
        'C:\\test\\0.jpg,good\n/mnt/test/1.jpg,dent\n"test/a/café, 2.png",dent\nclip.mp4#0,good\nclip.mp4#5,good\n',
        "path,label\n" + ROWS + "path,label\n" + ROWS,
    ],
)
def test_a_table_as_people_save_it(read, text):
    labels = read(text)
    assert (labels.by_path, labels.notes) == (RIGHT, [])


def test_what_is_left_out_is_told(read):
    labels = read("train/0.jpg,dent\n0.jpg,good\n1.jpg,N/A\nclip.mp4#5,dent\nclip.mp4,ok\n")
    assert labels.by_path == {"0.jpg": "good", "clip.mp4#0": "ok", "clip.mp4#5": "dent"}
    assert "1, such as train/0.jpg (line 1)" in labels.notes[0] and "2, such as 1.jpg" in labels.notes[1]


def test_a_path_relative_to_the_root_wins_over_a_name_in_a_folder(read):
    assert read("1.JPG,good\nb/1.jpg,dent", ["1.jpg", "b/1.jpg"]).by_path == {"1.jpg": "good", "b/1.jpg": "dent"}
    with pytest.raises(SettingError, match=r"could be a/1\.jpg or b/1\.jpg"):
        read("1.jpg,good", ["a/1.jpg", "b/1.jpg"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "names none of the photos"),
        ("0.jpg\n1.jpg\n", "names none of the photos"),
        (ROWS.encode("cp1252"), "CSV UTF-8"),
        (ROWS.encode("utf-16"), "CSV UTF-8"),
        (ROWS + "1.jpg,good", r"both dent \(line 2\) and good \(line 5\)"),
        ("path,who,what\n0.jpg,me,good\n", "head the one with the labels"),
        ('0.jpg,good\n1.jpg,"dent\nclip.mp4,good\n', "line 2 .* quotation mark"),
        ("0.jpg,0\n1.jpg,1\n", "which of 0, 1 is good"),
        ("0.jpg,good\n1.jpg,none\n", "which of good, none is good"),
        ("path,defect,fault\n0.jpg,good,dent\n", "headed defect and fault"),
        ("path,label,size\n0.jpg,,1\n", "no photo has a label"),
    ],
)
def test_an_unclear_table_gets_the_cause(read, content, message):
    with pytest.raises(SettingError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("hso", {"Good/may/1.jpg": "Good", "bad/dent/1.jpg": "bad/dent", "may/ok/a.tif#1": "ok", "1.jpg": None}),
        ("hso", {"good/may/1.jpg": "good", "good/june/1.jpg": "good"}),
        ("hso", {"/ok/test/normal/1.jpg": "normal", "/ok/test/dent/1.jpg": "dent"}),
        ("rules", {"all/cat/young/1.jpg": "cat", "all/cat/2.jpg": "cat", "all/dog/1.jpg": "dog"}),
    ],
)
def test_labels_from_folders(kind, expected):
    assert read_labels("folders", list(expected), kind).by_path == {key: each for key, each in expected.items() if each}


@pytest.mark.parametrize(("paths", "message"), [(["1.jpg"], "no photo lies in one"), (["a/1.jpg"], "two labels")])
def test_folders_that_say_nothing_are_refused(paths, message):
    with pytest.raises(SettingError, match=message):
        read_labels("folders", paths, "rules")


@pytest.mark.parametrize(("good", "bad"), [("PASS", "FAIL"), ("OK", "NG")])
def test_a_scene_takes_the_column_of_defects_and_rules_that_of_categories(tmp_path, good, bad):
    (tmp_path / "a.csv").write_text(f"path,category,defect\n0.jpg,cap,{good}\n1.jpg,lid,{bad}\n")
    scene, rules = (read_labels(tmp_path / "a.csv", ["0.jpg", "1.jpg"], kind) for kind in ("hso", "rules"))
    assert list(map(is_good, scene.by_path.values())) == [True, False] and "column defect" in scene.notes[0]
    assert list(rules.by_path.values()) == ["cap", "lid"] and "column category" in rules.notes[0]
