"""Loopback or TLS. Every refusal comes before any connection, so no address here is ever contacted."""

import dask
import psutil
import pytest
from distributed import Security

from scripts.pretend_cluster import Cluster
from tilewatch.cluster.address import scheduler_at
from tilewatch.model.errors import TilewatchError


@pytest.fixture(scope="module")
def make_tls(tmp_path_factory):
    """Gives Dask's settings for a new self-signed certificate."""

    def make():
        made, folder = Security.temporary(), tmp_path_factory.mktemp("tls")
        (folder / "cert").write_text(made.tls_client_cert)
        (folder / "key").write_text(made.tls_client_key)
        roles = ("client", "worker", "scheduler")
        files = {f"{role}.{kind}": kind for role in roles for kind in ("cert", "key")} | {"ca-file": "cert"}
        return {f"distributed.comm.tls.{name}": str(folder / file) for name, file in files.items()}

    return make


def as_variables(settings):
    return {
        f"DASK_{name.upper().replace('.', '__').replace('-', '_')}": value for name, value in settings.items()
    }


@pytest.mark.parametrize(
    ("written", "address"),
    [
        ("127.0.0.1", "tcp://127.0.0.1:8786"),
        (" TCP://LocalHost:9000/ ", "tcp://localhost:9000"),
        ("[::1]:9000", "tcp://[::1]:9000"),
    ],
)
def test_loopback_needs_no_settings(written, address):
    assert scheduler_at(written, "client").address == address


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("192.0.2.1:8786", "not a loopback address"),
        ("tcp://0.0.0.0:8786", "not a loopback address"),
        ("tcp://127.0.0.1.example:8786", "not a loopback address"),
        ("tls://lab.example:8786", "tls:// needs Dask's TLS settings"),
        *(
            (each, "is not a scheduler's address")
            for each in (
                "",
                ":8786",
                "ws://127.0.0.1:1",
                "127.0.0.1:x",
                "lab.example@127.0.0.1",
                "127.0.0.1/a",
            )
        ),
    ],
)
def test_any_other_address_is_refused(written, cause):
    with pytest.raises(TilewatchError, match=cause):
        scheduler_at(written, "client")


def test_tls_settings_allow_another_host_but_never_plain_tcp(make_tls):
    with dask.config.set(make_tls()):
        assert scheduler_at("lab.example", "worker").address == "tls://lab.example:8786"
        with pytest.raises(TilewatchError, match="not a loopback address"):
            scheduler_at("tcp://lab.example", "worker")
        with (
            dask.config.set({"distributed.comm.tls.worker.key": "gone.pem"}),
            pytest.raises(TilewatchError, match="cannot load"),
        ):
            scheduler_at("tls://lab.example", "worker")


def test_a_worker_refuses_to_listen_beyond_loopback_without_tls(lab, monkeypatch, make_tls):
    monkeypatch.setattr("tilewatch.cluster.worker._serve", None)
    result = lab("worker", "127.0.0.1:1", "--host", "0.0.0.0")
    assert result.status == 2 and "0.0.0.0 is not a loopback address" in result.err
    with dask.config.set(make_tls()):
        assert "give --host" in lab("worker", "tls://lab.example").err


def test_without_dask_the_extra_is_named(lab, monkeypatch):
    monkeypatch.setattr("tilewatch.cluster.find_spec", lambda _: None)
    for arguments in (["worker", "127.0.0.1:1"], ["tune", "--cluster", "local"]):
        assert "needs the extra tilewatch[cluster]" in lab(*arguments).err


def test_a_cluster_with_tls_serves_only_those_with_its_certificate(lab, tmp_path, make_tls):
    lab.step(a={"cost": 2})
    own = make_tls()
    with Cluster(tmp_path / "cluster", as_variables(own), ["--protocol", "tls"]) as cluster:
        cluster.add({"only": {}})
        listening = [
            each.laddr.ip
            for each in psutil.Process(cluster.workers["only"].pid).net_connections()
            if each.status == "LISTEN"
        ]
        assert {*listening} == {"127.0.0.1"}
        with dask.config.set(own):
            assert lab("compare", "HEAD^!", "--cluster", cluster.address).status == 1
        with dask.config.set(make_tls()):
            result = lab("compare", "HEAD^!", "--cluster", cluster.address)
        assert result.status == 2 and "no Dask scheduler answers" in result.err
