"""Files and folders that are not quite where, or what, the repository's layout says."""

import subprocess

import numpy as np
import pytest
from harness import add_model, classifier, command, identity, saved, serve, times
from PIL import Image

RAW = "preprocess { value_range: RAW }"


@pytest.fixture
def infer(tmp_path):
    """Runs a model on a picture whose every value is 9. Gives the largest result, or the error."""
    (tmp_path / "in.png").write_bytes(saved(Image.new("RGB", (8, 8), (9, 9, 9)), "PNG"))

    def run(source, *flags, status=0):
        done = command(
            "infer", source, "in.png", "-o", "y.npy", *flags, cwd=tmp_path, status=status
        )
        return done.stderr if status else np.load(tmp_path / "y.npy").max()

    return run


def test_a_versions_own_files_come_first(tmp_path, infer):
    for version in (1, 2):
        add_model(tmp_path, "net", identity(), version, image_pbtxt="preprocess { std: [2] }")
    (tmp_path / "net/2/image.pbtxt").write_text(RAW)
    assert infer("net") == infer("net/2/model.onnx") == 9
    assert infer("net/1/model.onnx") == pytest.approx(9 / 255 / 2)

    file = add_model(tmp_path, "classes", classifier(classes=1), labels_txt="old")
    file.with_name("labels.txt").write_text("new")
    assert command("infer", "classes", "in.png", cwd=tmp_path).stdout.split()[-1] == "new"


@pytest.mark.parametrize("name", ["images.pbtxt", "Image.pbtxt", "image.pbtxt.txt", "1/pre.cfg"])
def test_an_image_config_under_another_name_is_refused_until_it_is_renamed(tmp_path, infer, name):
    add_model(tmp_path, "net", identity(), notes_txt="# nothing", README_md="preprocess it first")
    (tmp_path / "net" / name).write_text(RAW)
    assert f"'{name}' is an image config" in infer("net", status=1)
    assert infer("net", "--image-config", f"net/{name}") == 9
    (tmp_path / "net" / name).rename(tmp_path / "net/image.pbtxt")
    (tmp_path / "net/image.pbtxt~").write_text("any_size: true")
    assert infer("net") == 9


@pytest.mark.parametrize("name", ["02", "v2", "version_2"])
def test_a_misspelt_version_is_refused_until_it_is_renamed(tmp_path, infer, name):
    add_model(tmp_path, "net", classifier(), 1, image_pbtxt=RAW)
    add_model(tmp_path, "net", identity(), name)
    assert f"rename '{name}' to '2'" in infer("net", status=1)
    assert infer(f"net/{name}/model.onnx") == 9
    (tmp_path / "net" / name).rename(tmp_path / "net/2")
    assert infer("net") == 9


def test_what_could_not_have_been_used_anyway_is_logged(tmp_path):
    for version, factor in ((3, 3), ("v2", 2), ("backup", 0)):
        add_model(tmp_path, "net", times(factor), version)
    (tmp_path / "net/04").mkdir()
    (tmp_path / "net/images.pbtxt").write_text("preprocess { maen: [1] }")
    with serve(tmp_path) as server:
        assert server.infer("net", np.float32([1])) == 3
        assert "'04' is skipped" in server.log() and "'images.pbtxt' is not read" in server.log()
        assert "'v2' is skipped" in server.log() and "'backup' is skipped" in server.log()


def test_a_volumes_own_folders_are_no_models(tmp_path):
    add_model(tmp_path, "net", times(2))
    for name in ("lost+found", "__MACOSX"):
        (tmp_path / name).mkdir()
    with serve(tmp_path, "--strict-readiness") as server:
        assert list(server.index()) == ["net"] and server.client.is_server_ready()


def test_a_model_for_another_back_end_is_reported_by_its_name(tmp_path):
    files = {"tensorrt": "model.plan", "pytorch": "model.pt", "python": "model.py"}
    for name, file in files.items():
        (tmp_path / name / "1").mkdir(parents=True)
        (tmp_path / name / "1" / file).write_text("")
    add_model(tmp_path, "openvino", times(2), config_pbtxt='backend: "openvino"')
    with serve(tmp_path) as server:
        for name, entry in server.index().items():
            assert f"unsupported back end '{name}'" in entry.reason
        assert len(server.index()) == 4


def test_labels_in_another_encoding_are_refused_until_they_are_converted(tmp_path, infer):
    add_model(tmp_path, "net", classifier(classes=1))
    labels = tmp_path / "net/labels.txt"
    labels.write_text("狗\n", "gbk")
    assert "iconv -f ITS_ENCODING -t UTF-8" in infer("net", status=1)
    labels.write_bytes(subprocess.check_output(["iconv", "-f", "GBK", "-t", "UTF-8", labels]))
    assert command("infer", "net", "in.png", cwd=tmp_path).stdout.split()[-1] == "狗"


def test_names_and_labels_stay_text_in_a_terminal(tmp_path):
    odd = "a\x1b[31m\x9b\u202eb"
    add_model(tmp_path, odd, classifier(classes=1), labels_txt=odd)
    file = tmp_path / f"{odd}\n.png"
    Image.new("RGB", (8, 8)).save(file, "PNG")
    runs = [
        command("infer", tmp_path / odd, file, tmp_path / f"gone {odd}.png", status=1),
        command("inspect", tmp_path / odd, file),
        command("inspect", tmp_path / f"gone {odd}", status=1),
        command("infer", tmp_path / odd, file, "--top-k", odd, status=2),
    ]
    with serve(tmp_path) as server:
        runs.append(command("status", "--url", server.url))
        printed = server.log() + "".join(run.stdout + run.stderr for run in runs)
    assert not set("\x1b\x9b\u202e") & set(printed)
    assert runs[0].stdout.count(r"a\x1b[31m\xc2\x9b\xe2\x80\xaeb") == 2
