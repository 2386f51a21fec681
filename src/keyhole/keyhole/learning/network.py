"""A checkpoint as Stable-Baselines3's actor-critic, for training, and back."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import MultiInputActorCriticPolicy
from stable_baselines3.common.preprocessing import preprocess_obs

from keyhole.errors import InputError
from keyhole.learning.checkpoint import DENSE_LAYERS, SEEN_PIXELS, STRIDES, TRAINING, Checkpoint, Description

WIDTH = 128
ADAM: dict[str, Any] = {"eps": 1e-5, "fused": True}
SHAPE: dict[str, Any] = {
    "net_arch": [WIDTH] * (DENSE_LAYERS - 1),
    "features_extractor_kwargs": {"cnn_output_dim": 64},
    "share_features_extractor": False,  # or fitting the critic would change the actor
    "ortho_init": False,
}


def spaces_of(about: Description) -> tuple[spaces.Dict, spaces.Box]:
    parts: dict[str, spaces.Space[Any]] = {}
    if about.camera:
        parts["image"] = spaces.Box(0, 255, (3, SEEN_PIXELS, SEEN_PIXELS), np.uint8)
    if about.inputs:
        parts["vector"] = spaces.Box(-5, 5, (2 * len(about.mean),))
    return spaces.Dict(parts), spaces.Box(-1, 1, (about.chunk * len(about.channels),))


def build(about: Description) -> MultiInputActorCriticPolicy:
    return MultiInputActorCriticPolicy(*spaces_of(about), lambda _: 1e-3, optimizer_kwargs=ADAM, **SHAPE)


def outputs(network: Any, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
    """The actor's mean, without the cost of making a distribution around it."""
    seen = preprocess_obs(inputs, network.observation_space)
    return network.action_net(network.mlp_extractor.forward_actor(network.pi_features_extractor(seen)))


def actor(network: Any) -> dict[str, torch.nn.Parameter]:
    """The actor's parameters, by their names in a checkpoint."""
    dense = [*network.mlp_extractor.policy_net[::2], network.action_net]
    layers = {f"dense{k}": layer for k, layer in enumerate(dense)}
    if "image" in (extractors := network.pi_features_extractor.extractors):
        layers |= {f"convolution{k}": extractors["image"].cnn[2 * k] for k in range(len(STRIDES))}
        layers["image"] = extractors["image"].linear[0]
    return {f"{name}.{part}": value for name, layer in layers.items() for part, value in layer.named_parameters()}


def _named(network: Any) -> dict[str, torch.nn.Parameter]:
    own = {id(value): name for name, value in actor(network).items()}
    return {own.get(id(value), TRAINING + name): value for name, value in network.named_parameters()}


def snapshot(network: Any, about: Description) -> Checkpoint:
    """With the critic and the optimiser's state."""
    tensors: dict[str, torch.Tensor] = {}
    for name, value in _named(network).items():
        tensors[name] = value
        tensors |= {f"{TRAINING}{key}/{name}": kept for key, kept in network.optimizer.state.get(value, {}).items()}
    return Checkpoint(about, {name: value.detach().cpu().numpy().copy() for name, value in tensors.items()})


def restore(network: Any, checkpoint: Checkpoint, where: object, resume: bool) -> None:
    """Load the actor, and to `resume` also the critic and the optimiser."""
    for name, value in (_named(network) if resume else actor(network)).items():
        if name not in checkpoint.tensors or checkpoint.tensors[name].shape != value.shape:
            raise InputError(f"{where}: its {name} is missing, or not of the shape that this Keyhole trains")
        value.data.copy_(torch.tensor(checkpoint.tensors[name]))
        if resume and f"{TRAINING}step/{name}" in checkpoint.tensors:
            network.optimizer.state[value] = {
                key: torch.tensor(checkpoint.tensors[f"{TRAINING}{key}/{name}"])
                for key in ("step", "exp_avg", "exp_avg_sq")
            }
