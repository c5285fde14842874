import pytest

from vedette.errors import InputError
from vedette.export.models.labels import read_class_names


def read(folder, text, suffix="txt", encoding="utf-8"):
    (folder / f"labels.{suffix}").write_text(text, encoding)
    return read_class_names(folder / f"labels.{suffix}")


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("txt", "\ufeffcat\r\n sea  lion \r\n\r\nno\r\n"),
        ("txt", "0 cat\n1 sea lion\n2 no\n"),
        ("txt", "1:cat\n3:no\n2:sea lion"),
        ("txt", "1. cat\n2. sea lion\n3. no"),
        ("txt", "0\tcat\n1\tsea lion\n2\tno"),
        ("txt", "0: 'cat',\n1: 'sea lion',\n2: 'no'"),
        ("txt", "no 2\ncat 0\nsea lion 1"),
        ("txt", "n02123045 cat\nn02077923 sea lion\nn00000001 no"),
        ("txt", "cat, sea lion, no\n"),
        ("txt", "{0: 'cat',\n 1: 'sea lion',\n 2: 'no'}"),
        ("txt", "['cat', 'sea lion', 'no']"),
        ("csv", '0,cat\n1,"sea lion"\n2,no\n,\n'),
        ("csv", "ClassId;Name;Count\n2;no;7\n0;cat;8\n1;sea lion;9"),
        ("csv", "name\ncat\nsea lion\nno"),
        ("json", '["cat", "sea lion", "no"]'),
        ("json", '{"2": "no", "0": "cat", "1": "sea lion"}'),
        ("json", '{"no": 2, "cat": 0, "sea lion": 1}'),
        ("json", '{"0": ["n1", "cat"], "1": ["n2", "sea lion"], "2": ["n3", "no"]}'),
        ("json", '{"model_type": "vit", "id2label": {"0": "cat", "1": "sea lion", "2": "no"}}'),
        ("yaml", "path: data\nnames:\n  0: cat\n  1: sea lion\n  2: no\n"),
        ("yml", "nc: 3\nnames: [cat, sea lion, no]"),
    ],
)
def test_the_usual_forms(tmp_path, suffix, text):
    assert read(tmp_path, text, suffix) == ["cat", "sea lion", "no"]


@pytest.mark.parametrize(
    "names",
    [
        ["20 km/h", "30 km/h", "stop"],
        ["20 limit", "30 zone"],
        ["1 star", "2 stars", "3 stars"],
        ["class 0", "class 1"],
        ["Apollo 2", "Gemini 1"],
        ["2", "0", "1"],
        ["tench, Tinca tinca", "goldfish, Carassius auratus"],
        ["name", "address"],
    ],
)
def test_names_that_only_look_numbered_stay_whole(tmp_path, names):
    assert read(tmp_path, "\n".join(names)) == names


def test_classes_named_by_digits_keep_their_indices(tmp_path):
    assert read(tmp_path, '{"1": 0, "10": 1, "2": 2}', "json") == ["1", "10", "2"]


@pytest.mark.parametrize(
    ("suffix", "text", "cause"),
    [
        ("json", '{"0": "cat", "2": "dog"}', "gap"),
        ("txt", "0: cat\n2: dog", "gap"),
        ("json", '["cat", "dog"', "not JSON"),
        ("json", '["cat", null]', "to have a name"),
        ("json", '{"model_type": "vit"}', "expected a list"),
        ("csv", "id,name\n0,cat\nx,dog", "x,dog"),
        ("csv", "kind,where\ncat,home\ndog,yard", "columns"),
        ("yaml", "names: [cat", "not YAML"),
        ("txt", "\n", "no class"),
    ],
)
def test_a_broken_file_is_named(tmp_path, suffix, text, cause):
    with pytest.raises(InputError, match=f"labels.{suffix}.*{cause}"):
        read(tmp_path, text, suffix)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_refused(tmp_path, encoding):
    with pytest.raises(InputError, match="UTF-8"):
        read(tmp_path, "a\nü\n", encoding=encoding)
