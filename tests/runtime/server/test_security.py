import shutil

import onnx
import pytest
import zmq

from tests.command import refusal_of
from tests.runtime.service import PATIENCE_S, Server, frames, ipc, message, until, verdicts
from vedette import Client
from vedette.bundle import Bundle
from vedette.errors import BundleError, InputError, TransportError
from vedette.export import graphs
from vedette.runtime.monitor import status_page
from vedette.runtime.server import server as servers
from vedette.runtime.transport import keys, wire
from vedette.runtime.transport.endpoints import Endpoint


def test_only_clients_on_the_allow_list_are_served(demo_bundle, tmp_path, open_socket, expected):
    keys.create(tmp_path, ["camera", "retired"])
    camera_keys = {option.name: key for option, key in keys.client_options(tmp_path / "camera").items()}
    with Server(demo_bundle, "--keys", str(tmp_path / "server")) as server:
        (tmp_path / "server" / "allowed" / "retired.key").unlink()
        open_socket(zmq.DEALER, server.address).send_multipart(message(frames()[0]))
        with Client(server.address, keys=tmp_path / "retired", timeout_s=0.5) as client:
            with pytest.raises(TransportError, match="matching keys"):
                client.classify(frames())
            until(lambda: "refused a peer" in server.log)

        assert "expected matching --keys" in refusal_of("watch", server.feed, "--keys", tmp_path / "retired")

        keys.create(tmp_path, ["newcomer"])
        for name in ("camera", "newcomer"):
            with Client(server.address, keys=tmp_path / name, timeout_s=PATIENCE_S) as client:
                assert verdicts(client.classify(frames())) == expected
        assert server.metric("vedette_received_total") == 2 * len(expected)

        with Client(server.address, keys=tmp_path / "camera", timeout_s=PATIENCE_S, shrink=False) as client:
            assert "no image" in client.classify([bytes(wire.MAX_PAYLOAD_BYTES)])[0].reason  # and not cut for its size

        stranger, friend = (open_socket(zmq.SUB, server.feed, subscribe=b"", **each) for each in ({}, camera_keys))
        with Client(server.address, keys=tmp_path / "camera", timeout_s=PATIENCE_S) as client:
            until(lambda: client.classify(frames()) and friend.poll(50))
        assert not stranger.poll(0) and server.stop() == 0


def test_secret_keys_are_private_and_never_replaced(tmp_path):
    assert keys.create(tmp_path, ["camera"]) == [tmp_path / "server", tmp_path / "camera"]
    secrets = {path: path.read_text() for path in tmp_path.rglob("*.key_secret")}
    assert [path.stat().st_mode & 0o777 for path in secrets] == [0o600, 0o600]
    assert keys.create(tmp_path, ["camera"]) == []
    assert secrets == {path: path.read_text() for path in secrets}
    with pytest.raises(InputError, match="client name"):
        keys.create(tmp_path, ["../elsewhere"])


def test_a_wrong_or_damaged_key_folder_is_named(tmp_path):
    keys.create(tmp_path, ["camera"])
    with pytest.raises(InputError, match=r"client\.key_secret is missing"):
        keys.client_options(tmp_path / "server")
    (tmp_path / "camera" / "server.key").write_text('curve\n    public-key = "short"\n')
    with pytest.raises(InputError, match=r"server\.key is damaged"):
        keys.client_options(tmp_path / "camera")


@pytest.mark.parametrize("side", ["inputs", "outputs"])
def test_a_bind_beyond_loopback_needs_keys_or_consent(side, tmp_path):
    exposed = {side: ["tcp://0.0.0.0:5555"]}  # only checked, as these servers are never run
    with pytest.raises(InputError, match="--insecure"):
        servers.Server(None, servers.Settings(**exposed))
    servers.Server(None, servers.Settings(**exposed, insecure=True))
    servers.Server(None, servers.Settings(**exposed, keys=tmp_path))


def test_so_does_the_status_page():
    with pytest.raises(InputError, match="--insecure"), status_page.serving("0.0.0.0:9100", False, False, None, None):
        pass


def test_an_ipc_bind_takes_neither_a_live_socket_nor_a_file(sockets_folder, open_socket):
    open_socket(zmq.PULL, ipc(sockets_folder, "live"), bind=True)
    (sockets_folder / "notes").write_text("mine")
    with zmq.Context() as context:
        for name, cause in (("live", "already in use"), ("notes", "not a socket")):
            with pytest.raises(TransportError, match=cause):
                Endpoint("pull", True, ipc(sockets_folder, name)).open(context, {})
    assert (sockets_folder / "notes").read_text() == "mine"


@pytest.mark.parametrize("pattern", ["manifest.json", "*.onnx"])
def test_a_bundle_follows_no_link_out_of_its_folder(demo_bundle, tmp_path, pattern):
    folder = shutil.copytree(demo_bundle, tmp_path / "bundle")
    (tmp_path / "current").symlink_to(folder)
    Bundle.open(tmp_path / "current").verify()

    inside = next(folder.glob(pattern))
    inside.symlink_to(inside.rename(tmp_path / "outside"))
    with pytest.raises(BundleError, match="outside the bundle"):
        Bundle.open(folder).verify()


@pytest.mark.parametrize("place", ["initializer", "constant", "branch"])
def test_a_graph_takes_no_weights_from_another_file(place):
    tensor = onnx.helper.make_tensor("weights", onnx.TensorProto.UINT8, [1], b"\0", raw=True)
    onnx.external_data_helper.set_external_data(tensor, "notes.txt")
    nodes = [onnx.helper.make_node("Constant", [], ["weights"], value=tensor)] if place == "constant" else []
    graph = onnx.helper.make_graph(nodes, "graph", [], [], [] if nodes else [tensor])
    if place == "branch":
        graph = onnx.helper.make_graph([onnx.helper.make_node("If", ["c"], ["y"], then_branch=graph)], "outer", [], [])
    with pytest.raises(BundleError, match="another file"):
        graphs.parse(onnx.helper.make_model(graph).SerializeToString())
