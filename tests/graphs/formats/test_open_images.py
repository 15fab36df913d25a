import pytest
from PIL import Image

from graphs.core.records import to_records
from graphs.datasets.loading import read_dataset
from graphs.errors import InputError

TABLE = """ImageID,LabelName1,LabelName2,XMin1,XMax1,YMin1,YMax1,XMin2,XMax2,YMin2,YMax2,RelationshipLabel
a1,/m/cat,/m/box,0.1,0.5,0.25,0.75,0,1,0.5,1,inside_of
b2,/m/box,/m/wood,0,0.5,0,1,0,0.5,0,1,is
a1,/m/box,/m/wood,0,1,0.5,1,0,1,0.5,1,is
"""


def folder_with(table, folder):
    (folder / "validation-vrd.csv").write_bytes(table.encode())
    (folder / "classes.csv").write_text("LabelName,DisplayName\n/m/cat,Cat\n/m/box,Box\n", encoding="utf-8")
    (folder / "attributes.csv").write_text("/m/wood,Wooden\n", encoding="utf-8")
    Image.new("L", (200, 100)).save(folder / "a1.jpg")
    return folder


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        '"' + TABLE.replace(",", '","","').replace("\n", '"\n"') + '"',
        "\ufeff\r\n" + TABLE.replace("\n", "\r\n\r\n"),
        TABLE.replace(",", ";").replace(".", ",").replace("\n", ";\n;;\n"),
        TABLE.lower().replace(",is", ",IS").replace(",", "\t"),
    ],
)
def test_fractions_become_pixels_and_is_rows_become_attributes(tmp_path, table, capsys):
    found, missing = to_records(read_dataset(folder_with(table, tmp_path)))

    assert found["objects"] == [
        {"label": "Cat", "box": [20, 25, 100, 75]},
        {"label": "Box", "box": [0, 50, 200, 100], "attributes": ["Wooden"]},
    ]
    assert (found["split"], found["relations"]) == ("val", [{"subject": 0, "predicate": "inside of", "object": 1}])
    assert (missing["width"], missing["objects"][0]["box"]) == (1024, [0, 0, 512, 1024])
    assert "1 images were not found" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [("/m/cat", "/m/dog", "name of '/m/dog'"), ("0.75", "75", "in fractions"), (",inside_of", "", "11 values")],
)
def test_a_bad_row_is_named(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=rf"validation-vrd\.csv, line 2: .*{cause}"):
        read_dataset(folder_with(TABLE.replace(old, new), tmp_path))


def test_the_real_validation_files(real_data):
    graphs = read_dataset(real_data / "real-formats" / "open-images")
    attributes = [name for row in to_records(graphs) for item in row["objects"] for name in item.get("attributes", [])]

    assert (len(graphs), len(graphs.edge_type), len(attributes)) == (1537, 1418, 2573)
