"""The chart's objects, put to a real kube-apiserver that has KubeRay's own definition."""

import secrets
import ssl
from contextlib import ExitStack

import httpx
import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.server import answers, wait_until
from yoloserve.service.ray.local import reserve_ports

from .support import CPU, EVERYTHING, budgets, container, groups, render, running, tool

DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
RAY_SERVICES = "/apis/ray.io/v1/namespaces/ray/rayservices"
INGRESSES = "/apis/networking.k8s.io/v1/namespaces/ray/ingresses"
ACCOUNTS = "/api/v1/namespaces/ray/serviceaccounts"
BUDGETS = "/apis/policy/v1/namespaces/ray/poddisruptionbudgets"
PODS = "/api/v1/namespaces/ray/pods"


@pytest.fixture(scope="module")
def api(shared, tmp_path_factory):
    folder, token = tmp_path_factory.mktemp("kubernetes"), secrets.token_hex()
    port, *others = reserve_ports(3)
    store, peer = (f"http://127.0.0.1:{other}" for other in others)
    (folder / "tokens").write_text(f"{token},tester,1,system:masters\n")
    (folder / "key").write_bytes(
        ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
    )
    etcd = [
        tool("etcd"),
        f"--data-dir={folder}/etcd",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
    ]
    server = [
        tool("kube-apiserver"),
        f"--etcd-servers={store}",
        f"--cert-dir={folder}",
        f"--secure-port={port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--token-auth-file={folder}/tokens",
        f"--service-account-key-file={folder}/key",
        f"--service-account-signing-key-file={folder}/key",
        "--service-account-issuer=tests",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--disable-admission-plugins=ServiceAccount,RuntimeClass",
    ]
    with running(*etcd), running(*server), ExitStack() as stack:
        wait_until((folder / "apiserver.key").exists)  # written after the certificate
        client = httpx.Client(
            base_url=f"https://127.0.0.1:{port}",
            headers={"Authorization": f"Bearer {token}"},
            verify=ssl.create_default_context(cafile=folder / "apiserver.crt"),
            timeout=60,
            trust_env=False,
        )
        stack.enter_context(client)
        wait_until(lambda: answers(client, "/readyz"))
        text = (shared / "data/kuberay/ray.io_rayservices.yaml").read_text()
        client.post(DEFINITIONS, json=yaml.load(text, yaml.CSafeLoader)).raise_for_status()
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        namespace = {"metadata": {"name": "ray", "labels": labels}}
        client.post("/api/v1/namespaces", json=namespace).raise_for_status()
        wait_until(lambda: answers(client, RAY_SERVICES))
        yield client


def submit(api, path, body):
    return api.post(path, json=body, params={"dryRun": "All", "fieldValidation": "Strict"})


@pytest.mark.parametrize(
    "values", [({},), ({}, CPU), (EVERYTHING,)], ids=["default", "cpu", "everything"]
)
def test_the_service_and_its_pods_are_accepted(api, values):
    objects = render(*values)
    reply = submit(api, RAY_SERVICES, objects["RayService"])
    assert reply.status_code == 201, reply.text
    for group in groups(objects):  # the definition checks only a pod's shape
        group["template"]["metadata"]["name"] = "pod"
        reply = submit(api, PODS, group["template"])
        assert reply.status_code == 201, reply.text


@pytest.mark.parametrize("values", [EVERYTHING, {"ingress": {"enabled": True}}])
def test_the_ingress_is_accepted(api, values):
    reply = submit(api, INGRESSES, render(values)["Ingress"])
    assert reply.status_code == 201, reply.text


def test_the_service_account_is_accepted(api):
    reply = submit(api, ACCOUNTS, render(EVERYTHING)["ServiceAccount"])
    assert reply.status_code == 201, reply.text
    assert reply.json()["metadata"]["annotations"] == {"example.com/role": "reader"}


def test_the_disruption_budgets_are_accepted(api):
    replies = [submit(api, BUDGETS, budget) for budget in budgets(EVERYTHING)]
    assert [reply.status_code for reply in replies] == [201, 201], [one.text for one in replies]


def test_a_misspelt_field_is_refused(api):
    objects = render({})
    worker = container(groups(objects)[1])
    worker["readynessProbe"] = worker.pop("readinessProbe")
    reply = submit(api, RAY_SERVICES, objects["RayService"])
    assert reply.status_code == 400
    assert "readynessProbe" in reply.json()["message"]


def test_a_value_of_the_wrong_type_is_refused(api):
    reply = submit(api, RAY_SERVICES, render({"worker": {"idleSeconds": "soon"}})["RayService"])
    assert reply.status_code == 422
    assert "idleTimeoutSeconds" in reply.json()["message"]
