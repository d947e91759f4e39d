"""The deployment files, checked by the tools that run without a container engine or a cluster."""

import os
import re
import shutil
import subprocess
import urllib.request

import pytest
import yaml

from fleetprof.flows.config import load_fleet
from support.prefect_api import prefect_api
from support.servers import BIN, answers, free_port, running, wait_until
from support.shared import ROOT

DEPLOY = ROOT / "deploy"


def run(program, *arguments, env=None):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    done = subprocess.run([program, *arguments], env=os.environ | (env or {}), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("config", sorted(DEPLOY.rglob("fleet.toml")), ids=lambda path: path.parent.name)
def test_each_fleet_toml_is_valid(config):
    assert load_fleet(str(config)).request("nightly").sources


def test_the_compose_file_is_valid():
    keys = {"S3_ACCESS_KEY": "key", "S3_SECRET_KEY": "long-secret"}
    resolved = yaml.safe_load(run("docker-compose", "-f", DEPLOY / "compose.yaml", "config", env=keys))
    assert resolved["services"]["worker"]["environment"]["AWS_ACCESS_KEY_ID"] == "key"
    assert "minio/minio" not in resolved["services"]["minio"]["image"]  # no longer updated


def test_kubernetes_runs_the_compose_files_commands_and_not_as_root():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    objects = list(yaml.safe_load_all(run("kubectl", "kustomize", DEPLOY / "kubernetes")))
    pods = {
        item["metadata"]["name"]: item["spec"]["template"]["spec"] for item in objects if item["kind"] == "Deployment"
    }
    assert pods.keys() == {"prefect", "scheduler", "worker", "serve"}
    for name, pod in pods.items():
        assert pod["containers"][0]["command"] == services[name]["command"]
        assert pod["securityContext"]["runAsNonRoot"]


@pytest.mark.slow
def test_prefect_serves_its_ui_from_a_folder_that_the_images_user_owns(tmp_path):
    dockerfile, port = (DEPLOY / "Dockerfile").read_text(), free_port()
    owned = re.search(r"install -d -o fleetprof (\S+)", dockerfile)[1]
    stated = dict(re.findall(r"(PREFECT_\w+)=(\S+)", dockerfile))
    env = {name: value.replace(owned, str(tmp_path)) for name, value in ({"PREFECT_HOME": owned} | stated).items()}
    assert stated["PREFECT_UI_STATIC_DIRECTORY"].startswith(f"{owned}/")
    with running([BIN / "prefect", "server", "start", "--host", "127.0.0.1", "--port", port], tmp_path / "log", env):
        wait_until(lambda: answers(f"http://127.0.0.1:{port}/api/health"), what="the Prefect server")
        request = urllib.request.Request(f"http://127.0.0.1:{port}/", headers={"Accept": "text/html"})
        with urllib.request.urlopen(request, timeout=60) as response:
            assert response.read() in [page.read_bytes() for page in tmp_path.rglob("index.html")]


@pytest.mark.slow
def test_prefect_yaml_deploys(prefect_env):
    prefect_api(prefect_env, "work_pools/", {"name": "fleetprof", "type": "process"})
    run(BIN / "prefect", "--no-prompt", "deploy", "--prefect-file", DEPLOY / "prefect.yaml", "--all", env=prefect_env)
    deployed = prefect_api(prefect_env, "deployments/filter")
    assert sorted((d["entrypoint"].rpartition(":")[2], len(d["schedules"])) for d in deployed) == [
        ("backfill", 0),
        ("nightly", 1),
    ]
