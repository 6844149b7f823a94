"""The splits of COCO 2017."""

import json

from xicpipe.data.sources import coco2017


def write_annotations(directory, part, image_ids):
    images = [{"id": image_id, "file_name": f"{image_id:012}.jpg"} for image_id in image_ids]
    annotations = [
        {"image_id": image_id, "id": image_id, "caption": f" A\ndog {image_id} "}
        for image_id in image_ids
    ]
    path = directory / f"annotations/captions_{part}.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"images": images, "annotations": annotations}))


def test_lowest_ids_are_train_and_val2017_is_test(tmp_path):
    write_annotations(tmp_path, "train2017", range(100, 0, -1))
    write_annotations(tmp_path, "val2017", [7000, 500])
    examples = coco2017.read_dataset(tmp_path).examples
    assert [example.split for example in examples] == ["train"] * 92 + ["val"] * 8 + ["test"] * 2
    assert examples[0][:4] == ("000000000001.jpg", "train2017/000000000001.jpg", "train", "A dog 1")


def test_image_in_both_annotation_files_is_reported(tmp_path):
    write_annotations(tmp_path, "train2017", [7000, 500])
    write_annotations(tmp_path, "val2017", [7000, 500])
    assert "image 000000000500.jpg: in both" in coco2017.read_dataset(tmp_path).errors[0]
