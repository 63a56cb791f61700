"""Installs the chart on a real API server, and runs what it rendered. `.ci/operations` provides the programs."""

import copy
import json
import tempfile
import unittest
from pathlib import Path

from api_server import ApiServer, Refused, eventually
from node import Node

HERE = Path(__file__).resolve().parent
CHART = str(HERE.parents[1] / "deploy/helm/baton")
WITH_MODEL = ["--set", "modelsVolume.existingClaim=models", "--set", "models={/models/qwen3.gguf}"]
COORDINATOR = "baton-coordinator-0"
SERVICE_MONITORS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions:
    - {name: v1, served: true, storage: true,
       schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
"""


class Chart(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.api = ApiServer(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.addClassCleanup(cls.api.stop)
        cls.api.wait_until_ready()
        cls.api.create("default", SERVICE_MONITORS)

    def install(self, namespace, *values):
        """Installs with `values`, and upgrades to them with a model. Returns the admitted Pods and the test's."""
        api = self.api
        api.add_restricted_namespace(namespace)
        api.run("helm", "lint", "--strict", CHART, *values)
        api.run("helm", "install", "baton", CHART, "-n", namespace, *values)
        keys = self.keys(namespace)
        api.run("helm", "upgrade", "baton", CHART, "-n", namespace, *values, *WITH_MODEL)
        self.assertEqual(self.keys(namespace), keys)

        pods = list(api.pods_of_workloads(namespace))
        privileged = copy.deepcopy(pods[0])
        privileged["spec"]["containers"][0]["securityContext"].update(privileged=True, allowPrivilegeEscalation=True)
        with self.assertRaisesRegex(Refused, "violates PodSecurity"):
            api.create(namespace, privileged)
        hook = api.run("helm", "get", "hooks", "baton", "-n", namespace)
        return [api.create(namespace, pod) for pod in pods], api.create(namespace, hook)

    def keys(self, namespace):
        return [secret["data"] for secret in self.api.list(namespace, "secrets") if secret["type"] == "Opaque"]

    def node(self, namespace, pods):
        claims = {"models": HERE.parent / "models"}
        node = Node(self.api.list(namespace, "services"), self.api.list(namespace, "secrets"), claims)
        self.addCleanup(node.stop)
        for pod in pods:
            node.schedule(pod)
        return node

    def bring_up(self, node, names):
        for name in names:
            node.start(name)
        for name in names:
            node.wait_for_probes(name)

    def answers(self, node):
        node.start("baton-test")
        status, log = node.finish("baton-test")
        self.assertEqual(status, 0, log)

    def status(self, node, name=COORDINATOR):
        key = node.variables(node.pods[name]).get("BATON_API_KEY", "")
        return json.loads(node.get(name, "http", "/baton/status", {"x-api-key": key})[1])

    def test_default_values_need_no_gpu(self):
        pods, test = self.install("plain")
        self.assertEqual([sorted(keys) for keys in self.keys("plain")], [["api-key", "cluster-key"]])
        self.assertNotIn("amd.com", json.dumps(pods))
        node = self.node("plain", [*pods, test])

        node.start("baton-worker-cpu-0")
        eventually("the worker to start", lambda: node.passes("baton-worker-cpu-0", "startupProbe"))
        self.assertFalse(node.passes("baton-worker-cpu-0", "readinessProbe"))
        self.bring_up(node, [COORDINATOR])
        node.wait_for_probes("baton-worker-cpu-0")
        self.answers(node)
        self.assertEqual(node.get(COORDINATOR, "http", "/v1/models")[0], 401)
        key = {"x-api-key": node.secret({"name": "baton", "key": "api-key"})}
        self.assertRegex(node.get(COORDINATOR, "http", "/metrics", key)[1], r"baton_generated_tokens_total\S+ [1-8]")

    def test_a_gpu_pod_without_a_gpu_says_why_and_never_joins(self):
        pods, test = self.install("mixed", "-f", str(HERE / "values/mixed-pools.yaml"))
        node = self.node("mixed", [*pods, test])
        rocm = node.pods["baton-worker-xtx-1"]["spec"]
        self.assertEqual(rocm["securityContext"]["supplementalGroups"], [44, 993])
        self.assertEqual(rocm["containers"][0]["resources"]["limits"], {"amd.com/gpu": "1", "memory": "32Gi"})
        self.assertTrue(rocm["containers"][0]["image"].endswith("-rocm"))

        self.bring_up(node, [COORDINATOR, "baton-worker-cpu-0"])
        for name in ("baton-worker-xtx-0", "baton-worker-old-0"):
            node.start(name)
            status, log = node.finish(name)
            self.assertEqual(status, 1, log)
            self.assertRegex(json.loads(log.splitlines()[-1])["message"], r"(?is)vulkan.*help: ")
        self.assertEqual([worker["name"] for worker in self.status(node)["workers"]], ["node-cpu"])
        self.answers(node)

    def test_several_coordinators_share_the_charts_etcd(self):
        pods, test = self.install("several", "-f", str(HERE / "values/several-coordinators.yaml"))
        node = self.node("several", [*pods, test])
        self.bring_up(node, [pod["metadata"]["name"] for pod in pods])
        self.answers(node)
        for name in (COORDINATOR, "baton-coordinator-1"):
            self.assertEqual(len(self.status(node, name)["workers"]), 2)

        [monitor] = self.api.list("several", "servicemonitors")
        wanted, [endpoint] = monitor["spec"]["selector"]["matchLabels"].items(), monitor["spec"]["endpoints"]
        [service] = [service for service in node.services if wanted <= service["metadata"]["labels"].items()]
        [port] = [port["targetPort"] for port in service["spec"]["ports"] if port["name"] == endpoint["port"]]
        headers = {"authorization": f"Bearer {node.secret(endpoint['authorization']['credentials'])}"}
        scraped = [node.get(pod["metadata"]["name"], port, endpoint["path"], headers) for pod in node.behind(service)]
        self.assertEqual(sorted('baton_workers{state="ready"} 2' in text for _, text in scraped), [False, True])

    def test_an_external_etcd_and_existing_secrets(self):
        pods, _ = self.install("external", "-f", str(HERE / "values/external-etcd.yaml"))
        self.assertEqual(self.keys("external"), [])
        [arguments] = [pod["spec"]["containers"][0]["args"] for pod in pods if pod["metadata"]["name"] == COORDINATOR]
        described = self.api.run("baton", "serve", "--help")
        for flag in (argument.split("=")[0] for argument in arguments if argument.startswith("--")):
            self.assertIn(f"{flag} ", described + "-- ")

    def test_mistakes_in_values_are_named(self):
        mistakes = {
            "coordinator.replicas=2": "need etcd",
            "pools[0].name=a,pools[0].backend=cuda": "backend",
            "pools[0].name=a,pools[1].name=a": "two pools",
            "pools[0].name=a,pools[0].replica=2": "replica",
            "ingress.enabled=true": "ingress.host",
        }
        for setting, words in mistakes.items():
            with self.subTest(setting), self.assertRaisesRegex(Refused, f"Error: (?s:.*){words}"):
                self.api.run("helm", "template", CHART, "--set", setting)
