from yoloserve.service.settings import Settings


def test_a_comma_in_a_models_path_does_not_divide_the_variable(tmp_path, monkeypatch):
    (model := tmp_path / "cats, dogs,v2.onnx").touch()
    monkeypatch.setenv("YOLOSERVE_MODEL", f"yolov4, {model},b.cfg")
    assert Settings().model == ["yolov4", str(model), "b.cfg"]
