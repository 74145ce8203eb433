import shutil

import fsspec
import pytest

from harness_s.errors import UserError
from harness_s.recipes.load import load_recipe
from harness_s.runs.inputs import gather
from harness_s.training.checkpoints import model_files, weights_digest
from harness_s.training.mirror import MirroredCheckpoints


@pytest.fixture(params=["memory", "file"])
def url(request, tmp_path):
    return f"{request.param}://{tmp_path}/the bucket"


def write_nested(folder):
    (folder / "state").mkdir()
    (folder / "state/all.pt").write_bytes(b"moments")


def test_what_one_host_puts_another_holds_until_it_is_removed(url, tmp_path):
    here, there = (MirroredCheckpoints(tmp_path / name, url).restart_points for name in ("here", "there"))
    assert here.names() == set()
    digest = here.put(write_nested)
    assert there.names() == {digest}
    assert there.holds(digest)
    assert (there.path(digest) / "state/all.pt").read_bytes() == b"moments"
    here.remove(digest)
    there.copies.remove(digest)
    assert not there.holds(digest)
    assert there.names() == set()


def test_a_cut_upload_is_never_served_and_the_next_offer_completes_it(url, tmp_path, tiny_model):
    here, there = (MirroredCheckpoints(tmp_path / name, url).starting for name in ("here", "there"))
    digest = weights_digest(tiny_model)
    here.offer(digest, tiny_model, model_files(tiny_model))
    with fsspec.open(f"{url}/starting/{digest}/model.safetensors", "wb") as file:
        file.write((tiny_model / "model.safetensors").read_bytes()[:-9])
    assert not there.holds(digest)
    assert there.copies.names() == set()
    here.offer(digest, tiny_model, model_files(tiny_model))
    assert there.holds(digest)


def test_a_damaged_copy_is_fetched_again(url, tmp_path, tiny_model):
    shelf = MirroredCheckpoints(tmp_path, url).weights
    digest = shelf.put(lambda folder: shutil.copytree(tiny_model, folder, dirs_exist_ok=True))
    (shelf.path(digest) / "model.safetensors").write_bytes(b"")
    assert shelf.holds(digest)
    assert weights_digest(shelf.path(digest)) == digest


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ("some/folder", "needs a scheme"),
        ("file://folder", "for all hosts"),
        ("s3://b?sig=hunter2", "query"),
        ("s4://bucket", "s4"),
        ("sftp://me:hunter2@127.0.0.1/w", "password"),
    ],
)
def test_a_wrong_url_is_refused_before_any_work(wrong, message):
    with pytest.raises(UserError, match=message) as refusal:
        gather(load_recipe("sql/smoke", [f"checkpoints.url={wrong}"]))
    assert "hunter2" not in str(refusal.value)
