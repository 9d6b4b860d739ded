"""The agent on a real GPU, with stand-ins for the API server and the kubelet."""

import pytest

from tests.support.api_server import ApiServer


def test_a_failed_test_taints_the_node_until_the_agents_own_has_passed(gpu, sabotage, tmp_path):
    pytest.importorskip("lightkube")
    from tests.support.kubelet import Kubelet

    api, kubelet = ApiServer(tmp_path), Kubelet()
    gpu.env |= {"KUBECONFIG": str(api.kubeconfig), "GPUDOCTOR_STATE": str(tmp_path / "state")}
    sound = dict(gpu.env)

    def round_of_the_agent():
        options = ("--node", "n1", "--once", "--taint", "--max-nodes", 1)
        run = gpu.run("hook", "kubernetes", *options, "--kubelet", kubelet.folder, env=sound)
        print(f"{run.seconds:.2f} s: {run.err}")
        return api.condition["status"], api.taints

    try:
        assert round_of_the_agent() == ("False", [])
        sabotage(kernel="fill", offset=1 << 30)
        assert gpu.check().faults["memory-corruption"] == "error"
        assert round_of_the_agent() == ("True", ["memory-corruption"])
        assert round_of_the_agent() == ("False", [])
    finally:
        api.close()
        kubelet.close()
