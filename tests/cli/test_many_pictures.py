"""Folders, lines of JSON, and overlays."""

import json
import os

import numpy as np
import pytest
from detectors import BLUE, RED, assert_finds_both, from_ultralytics, picture, yolo
from harness import add_model, classifier, command, identity, noise, serve
from PIL import Image


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    add_model(folder, "yolo", from_ultralytics(yolo(), names="{0: 'red', 1: 'blue'}"))
    add_model(folder, "classes", classifier(classes=3), labels_txt='a: "1"\nb\né\n')
    config = "preprocess { resize { height: 64 width: 64 letterbox: true } }"
    add_model(folder, "masks", identity(), image_pbtxt=config, labels_txt="dark\ngreen\nblue\n")
    return folder


@pytest.fixture(scope="module", params=["local", "served"])
def infer(request, repository):
    def here(name, *arguments, **options):
        return command("infer", repository / name, *arguments, **options)

    if request.param == "local":
        yield here
        return
    with serve(repository) as server:
        yield lambda *arguments, **options: command(
            "infer", *arguments, "--url", server.url, **options
        )


def lines_of(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_a_folder_gives_a_line_for_each_picture_and_a_bad_one_stops_no_other(infer, tmp_path):
    names = [f"{i:02}.PNG" for i in range(11)]
    for name in names:
        picture().save(tmp_path / name)
    (tmp_path / names[4]).write_bytes((tmp_path / names[4]).read_bytes()[:200])
    (tmp_path / "notes.txt").write_text("no picture")
    (tmp_path / "._00.PNG").write_text("no picture")
    (tmp_path / "below.png").mkdir()
    result = infer("yolo", tmp_path, "--json", status=1)
    lines = lines_of(result)
    assert [line["input"] for line in lines] == [str(tmp_path / name) for name in names]
    assert lines.pop(4).keys() == {"input", "error"}
    for line in lines:
        assert_finds_both(line["objects"])
        assert line["mapping"] == {"scale_x": 10, "scale_y": 10, "offset_x": 0, "offset_y": -160}
    assert result.stderr.count("error: ") == result.stderr.count("letterboxed") == 1
    assert "passing over 2" in result.stderr


def test_a_folder_without_pictures_is_refused(infer, tmp_path):
    assert "holds no images" in infer("yolo", tmp_path, status=1).stderr


def test_classes_as_json_agree_with_the_table(infer, tmp_path):
    file = tmp_path / os.fsdecode(b'caf\xe9 "1".png')
    picture().save(file)
    (line,) = lines_of(infer("classes", tmp_path, "--json"))
    assert line["input"].endswith('caf\ufffd "1".png')
    table = [row.split(maxsplit=2) for row in infer("classes", file).stdout.splitlines()]
    assert line["classes"] == [
        {"index": int(index), "label": label, "score": float(score)}
        for score, index, label in table
    ]
    assert {each["label"] for each in line["classes"]} == {'a: "1"', "b", "é"}
    np.save(tmp_path / "batch.npy", noise(2, 3, 8, 8))
    (line,) = lines_of(infer("classes", tmp_path / "batch.npy", "--json", "--top-k", 2))
    assert np.shape(line["classes"]) == (2, 2)


def test_objects_go_to_a_table_or_to_files_and_tensors_stay_tensors(infer, tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("a.png", "a.bmp", "b.png"):
        picture().save(tmp_path / "in" / name)
    file = tmp_path / "in" / "b.png"
    first = infer("yolo", file).stdout.split()
    assert first[1:7] == ["0", "red", *map(str, RED)]
    infer("yolo", file, "-o", tmp_path / "one.json")
    assert_finds_both(json.loads((tmp_path / "one.json").read_text())["objects"])
    infer("yolo", tmp_path / "in", "-o", tmp_path / "out", "--format", "json")
    (line,) = lines_of(infer("yolo", file, "-o", tmp_path / "out", "--json"))
    assert np.load(line["outputs"]["y"]).shape == (1, 6, 64)
    assert set(os.listdir(tmp_path / "out")) == {"a.png.json", "a.bmp.json", "b.json", "b.npy"}
    assert "has no `objects`" in infer("masks", file, "-o", "x.json", status=2).stderr


def changed_by(file):
    return (np.asarray(Image.open(file)) != np.asarray(picture())).any(2)


def test_an_overlay_frames_each_object_under_its_label(infer, tmp_path):
    picture().save(tmp_path / "in.png")
    infer("yolo", tmp_path / "in.png", "--overlay", tmp_path / "drawn.png")
    changed = changed_by(tmp_path / "drawn.png")
    drawn = np.asarray(Image.open(tmp_path / "drawn.png"))
    for left, top, right, bottom in (RED, BLUE):
        frame = changed[top:bottom, left:right]
        assert frame[[0, -1]].all() and frame[:, [0, -1]].all() and not frame[4:-4, 4:-4].any()
        # Letters have soft edges.
        assert len(np.unique(drawn[top - 12 : top, left:right].reshape(-1, 3), axis=0)) > 20
        changed[top - 20 : bottom, left:right] = False
    assert not changed.any()


@pytest.mark.parametrize("mask", [None, "mask.png", "mask.tif"])
def test_an_overlay_tints_a_mask_and_has_a_legend(infer, tmp_path, mask):
    (tmp_path / "in").mkdir()
    picture().save(tmp_path / "in" / "a.png")
    flags = ["-o", tmp_path / mask, "--palette"] if mask else []
    infer("masks", tmp_path / "in" / "a.png", "--argmax", "--overlay", tmp_path / "out", *flags)
    changed = changed_by(tmp_path / "out" / "a.overlay.png")
    left, top, right, bottom = BLUE
    assert changed[top:bottom, left:right].all() and changed[:10, :20].all()
    changed[top - 10 : bottom + 10, left - 10 : right + 10] = changed[:20, :60] = False
    assert not changed.any()


def test_an_overlay_needs_something_to_draw_and_overwrites_no_input(infer, tmp_path):
    file, drawn = tmp_path / "in.png", tmp_path / "drawn.png"
    picture().save(file)
    assert "add --argmax" in infer("masks", file, "--overlay", drawn, status=1).stderr
    assert "objects or a mask" in infer("classes", file, "--overlay", drawn, status=2).stderr
    assert "overwrite" in infer("yolo", file, "--overlay", file, status=2).stderr
    assert os.listdir(tmp_path) == ["in.png"]
