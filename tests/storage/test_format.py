"""Keys name what workspaces already hold. A change here orphans it, and needs a migration."""

from covidscreen.archive.listing import short_hash
from covidscreen.features.backbone import Backbone, Space
from covidscreen.workspace import Pseudonyms


def test_stored_keys_do_not_change():
    backbone = Backbone(name="net", digest="0" * 64, size=64, mean=(0, 0, 0), std=(1, 1, 1))
    assert backbone.key == "5d31affbf0310928ade8"
    assert Space.of(backbone, "fast").key == "net-64-fast-40f8577e919a79fd"
    assert short_hash("a/b.dcm") == 6226034177385249712
    assert Pseudonyms(bytes(32))("0042") == "c487bb034f80c58fb1201438"
