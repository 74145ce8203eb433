"""What Compose itself makes of docker-compose.yml. No image is built and no container runs."""

import json
import os
import shutil
import subprocess

import pytest
from kombu import Connection
from psycopg.conninfo import conninfo_to_dict

from harness_s.cli.main import app
from tests.support.commands import ROOT, wait_until

PASSWORDS = {"POSTGRES_PASSWORD": "p@ss:/w#rd% '\"\\", "VALKEY_PASSWORD": "abc123"}
WORKERS = ["worker", "gpu-worker"]
CLIENTS = [*WORKERS, "migrate", "cli"]


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not on PATH")


pytestmark = needs("docker-compose")


def config(*options, **variables):
    """With .env.example in place of a developer's own .env, and none of their variables."""
    command = ["docker-compose", "--env-file", ".env.example", *options, "config", "--format", "json"]
    environment = {"PATH": os.environ["PATH"], **variables}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def services(*options, **variables):
    result = config(*options, **PASSWORDS | variables)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout.replace("$$", "$"))["services"]


@pytest.fixture(scope="module")
def every():
    return services("--profile", "*")


def dockerfile(service):
    return (ROOT / service["build"]["dockerfile"]).read_text().splitlines()


@pytest.mark.parametrize("missing", PASSWORDS)
def test_there_is_no_default_password(missing):
    result = config(**{name: value for name, value in PASSWORDS.items() if name != missing})
    assert result.returncode != 0
    assert f"{missing} is missing a value: set it in .env" in result.stderr


def test_the_gpu_worker_starts_only_on_request_and_can_replace_the_cpu_workers():
    assert services().keys() == {"postgres", "valkey", "migrate", "worker"}
    on_gpus = services(COMPOSE_PROFILES="gpu", CPU_WORKERS="0")
    [device] = on_gpus["gpu-worker"]["deploy"]["resources"]["reservations"]["devices"]
    assert (device["capabilities"], on_gpus["worker"]["deploy"]["replicas"]) == (["gpu"], 0)


@pytest.mark.parametrize(("asked", "address"), [("", "127.0.0.1"), ("192.0.2.7", "192.0.2.7")])
def test_ports_are_on_loopback_unless_a_variable_asks(asked, address):
    found = services("--profile", "*", PUBLISH_ADDRESS=asked).values()
    ports = {(port["host_ip"], port["target"]) for service in found for port in service.get("ports", [])}
    assert ports == {(address, 5432), (address, 6379)}
    assert not any("network_mode" in service or "privileged" in service for service in found)


@pytest.mark.parametrize("name", CLIENTS)
def test_clients_have_the_servers_credentials_and_see_the_same_files(every, name):
    given, postgres = every[name]["environment"], every["postgres"]["environment"]
    store = conninfo_to_dict(given["HARNESS_S_DATABASE_URL"])
    user = postgres["POSTGRES_USER"]
    assert store == {"host": "postgres", "user": user, "dbname": user}
    assert given["PGPASSWORD"] == postgres["POSTGRES_PASSWORD"] == PASSWORDS["POSTGRES_PASSWORD"]
    broker = Connection(given["HARNESS_S_BROKER_URL"])
    assert (broker.hostname, broker.password) == ("valkey", every["valkey"]["environment"]["REDISCLI_AUTH"])
    assert {volume["target"] for volume in every[name]["volumes"]} == {"/runs", "/home/harness/.cache"}
    assert every[name]["volumes"] == every["cli"]["volumes"]


@pytest.mark.parametrize("name", WORKERS)
def test_a_worker_starts_after_the_migrations_is_restarted_and_has_time_to_drain(every, name):
    worker = every[name]
    assert worker["depends_on"]["migrate"]["condition"] == "service_completed_successfully"
    assert worker["depends_on"]["valkey"]["condition"] == "service_healthy"
    assert worker["init"]
    assert (worker["restart"], worker["stop_grace_period"]) == ("unless-stopped", "10m0s")
    assert int(worker["shm_size"]) >= 2**30


def test_the_migrations_run_once_on_a_store_that_is_ready_and_kept(every):
    assert "restart" not in every["migrate"]
    assert every["migrate"]["depends_on"]["postgres"]["condition"] == "service_healthy"
    # From 18 on, the image keeps its data in a folder of this one, named after its version.
    assert [volume["target"] for volume in every["postgres"]["volumes"]] == ["/var/lib/postgresql"]


def test_the_services_run_commands_that_exist(every):
    known = {command.name or command.callback.__name__ for command in app.registered_commands}
    assert {every[name]["command"][0] for name in [*WORKERS, "migrate"]} <= known


@pytest.mark.parametrize("name", ["migrate", "gpu-worker"])
def test_our_images_do_not_run_as_root(every, name):
    assert [line for line in dockerfile(every[name]) if line.startswith("USER")] == ["USER harness"]
    assert "user" not in every[name]


def test_the_cpu_image_gets_a_torch_without_cuda_before_anything_asks_for_one(every):
    assert every["worker"]["image"] == every["cli"]["image"] == every["migrate"]["image"]
    first = next(line for line in dockerfile(every["migrate"]) if "pip install" in line)
    assert first.endswith("--index-url https://download.pytorch.org/whl/cpu torch")


def test_the_gpu_image_installs_sglang_where_recipes_are_told_it_is(every):
    pip = every["gpu-worker"]["environment"]["SGLANG_PYTHON"].replace("/python", "/pip")
    assert any(line.endswith(f"{pip} install sglang==1.0.1") for line in dockerfile(every["gpu-worker"]))


def valkey_as_composed(**variables):
    """Its command and its health check, to run outside a container."""
    service = services(**variables)["valkey"]
    environment = {"PATH": os.environ["PATH"], **service["environment"]}
    return service["command"], service["healthcheck"]["test"][1:], environment


def test_valkey_refuses_a_password_that_a_url_would_garble():
    command, _, environment = valkey_as_composed(VALKEY_PASSWORD="a/b#c")
    result = subprocess.run([*command, "--version"], env=environment, capture_output=True, text=True)
    assert result.returncode == 2
    assert "letters and digits only" in result.stderr


@needs("valkey-server")
def test_valkey_is_healthy_with_its_password_and_answers_nobody_without(tmp_path):
    command, (client, *check), environment = valkey_as_composed()

    def healthy(**changes):
        asked = [client, "-s", "socket", *check]
        result = subprocess.run(asked, cwd=tmp_path, env=environment | changes, capture_output=True)
        return result.returncode == 0

    on_socket = [*command, "--port", "0", "--unixsocket", "socket"]
    with subprocess.Popen(on_socket, cwd=tmp_path, env=environment) as server:
        try:
            wait_until(lambda: server.poll() is not None or (tmp_path / "socket").exists())
            assert healthy()
            assert not healthy(REDISCLI_AUTH="wrong")
        finally:
            server.terminate()
