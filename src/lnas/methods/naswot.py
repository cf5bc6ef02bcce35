"""A whole search method in one small file, which docs/extending.md uses as its example."""

import numpy as np
import torch
from torch import Tensor, nn

from lnas.core.errors import InputError
from lnas.core.findings import CandidateFindings, Trial
from lnas.core.settings import Count, settings
from lnas.methods.base import Search
from lnas.methods.problem import Problem


@settings
class Naswot(Search):
    """NASWOT (Mellor et al. 2021): scores random architectures without training, by how well their ReLUs tell
    images apart. The score grows with the number of units, so it favours large cells."""

    title = "NASWOT"
    needs_data = True

    samples: Count = 100
    """The architectures that are drawn. Those that the budget does not admit are left out."""
    batch_size: Count = 64

    def check(self, problem: Problem) -> None:
        if problem.data.modality != "images":
            raise InputError("NASWOT scores networks for images.")

    def search(self, problem: Problem) -> CandidateFindings:
        space, proxy, rng = problem.space, problem.proxy, np.random.default_rng(problem.settings.seed)
        images, _ = proxy.train.batch(rng.permutation(len(proxy.train))[: self.batch_size], problem.cluster.device)
        drawn = [problem.sizer.filled(space.sample(rng)) for _ in range(self.samples)] + problem.baselines
        admitted = list(filter(problem.sizer.admits, drawn))
        trials = []
        for architecture in admitted or [problem.sizer.derive([0] * len(space.candidates.edges))]:
            torch.manual_seed(problem.settings.seed)
            network = space.network(architecture, proxy.task, space.size).to(images.device)
            trials.append(Trial(architecture=architecture, score=score(network, images)))
            if problem.clock.left <= 0:
                break
        return CandidateFindings(candidates=trials)


@torch.no_grad()
def score(network: nn.Module, images: Tensor) -> float:
    """The log-determinant of the matrix that counts, for each two images, the units on which they agree."""
    agreements = torch.eye(len(images), dtype=torch.float64, device=images.device)  # Keeps it finite for equal images.

    def count(module: nn.Module, inputs: tuple[Tensor]) -> None:
        active = (inputs[0] > 0).flatten(1).float()
        agreements.add_(active @ active.T + (1 - active) @ (1 - active).T)

    for module in network.modules():
        if isinstance(module, nn.ReLU | nn.ReLU6):
            module.register_forward_pre_hook(count)
    network(images)
    return float(agreements.logdet())
