"""Where a model's files are, what they hash to, and reading its weights from them."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import EntryNotFoundError, HFValidationError, RemoteEntryNotFoundError
from safetensors import SafetensorError
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.utils import find_adapter_config_file
from transformers.utils.logging import set_tqdm_hook

from secondthoughts.activations import UserError
from secondthoughts.activations.digests import digest, file_digest
from secondthoughts.activations.errors import first_line
from secondthoughts.interp.models.adapters import ADAPTER_CONFIG, Adapter
from secondthoughts.interp.models.interfaces import CausalLM, Config

REMOTE_CODE = "SECONDTHOUGHTS_REMOTE_CODE"
"""Lists the models whose own code may run. It is no setting, so that nobody else's study file or run can allow it."""


@dataclass(frozen=True)
class Source:
    """A folder, or one commit on the hub."""

    name: str
    folder: Path
    """The hub's cache names it after the commit."""

    @property
    def is_local(self) -> bool:
        return Path(self.name).is_dir()

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments for `from_pretrained`. They pin the commit that the run notes, even if the hub moves on."""
        listed = filter(None, map(str.strip, os.environ.get(REMOTE_CODE, "").split(",")))
        return {
            "pretrained_model_name_or_path": repository_of(self.name),
            "revision": self.folder.name,
            "trust_remote_code": Path(self.name).resolve() in (Path(name).resolve() for name in listed),
        }

    @property
    def weight_files(self) -> list[Path]:
        """The files of a whole model's weights that are on this machine."""
        files = set(self.folder.glob("*.safetensors"))
        if (self.folder / ADAPTER_CONFIG).exists():
            files -= set(self.folder.glob("adapter_*"))
        return sorted(files or self.folder.glob("pytorch_model*.bin"))

    def commit(self) -> str:
        """Returns the hub's commit, or for a folder a hash of its config and weights."""
        if not self.is_local:
            return self.folder.name
        if not self.weight_files:
            raise UserError(f"{self.name} holds no weights (no .safetensors file).")
        return digest([file_digest(path) for path in (self.folder / "config.json", *self.weight_files)])

    def load(self, **settings: Any) -> CausalLM:
        """Returns the `transformers` model, without any adapter. `settings` go to `from_pretrained`."""
        # Its bar for loading weights would fill a log. Downloads keep theirs.
        hook = set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
        try:
            kind = model_class(AutoConfig.from_pretrained(**self.arguments))
            model, report = kind.from_pretrained(output_loading_info=True, **self.arguments | settings)
        # A config may not match its weights, and a quantised checkpoint may need a library of its own.
        except (OSError, SafetensorError, RuntimeError, ImportError) as error:
            problem = f"The weights of {self.name} cannot be read ({first_line(error)})."
            if isinstance(error, OSError | SafetensorError) and not self.is_local:
                problem += (
                    " A download that broke off is taken up by the same command. "
                    f"`hf download {repository_of(self.name)} --force-download` replaces a damaged one."
                )
            raise UserError(problem) from error
        finally:
            set_tqdm_hook(hook)
        if missing := sorted(report["missing_keys"]):
            raise UserError(f"{self.name} lacks {len(missing)} of its weights, such as {missing[0]}.")
        return model


@dataclass(frozen=True)
class ModelFiles:
    """A whole model, or an adapter together with the model that it adapts."""

    named: Source
    """What the user named."""
    base: Source
    adapter: Adapter | None

    def source_of(self, file: str) -> Source:
        """Returns where a file is read from. An adapter's tokenizer or generation config replaces its base's."""
        if self.adapter is None:
            return self.base
        found = (self.named.folder / file).exists() if self.named.is_local else _download(self.named, file)
        return self.named if found else self.base

    def commit(self) -> str:
        """Returns a hash of the weights. It stays the same when an adapter's folder or its base's is moved."""
        if self.adapter is None:
            return self.base.commit()
        return digest([self.base.commit(), self.adapter.settings, file_digest(self.adapter.weights)])

    def load(self, **settings: Any) -> CausalLM:
        """Returns the `transformers` model with the adapter's layers in it. `settings` go to `from_pretrained`."""
        model = self.base.load(**settings)
        return (self.adapter.apply(model) if self.adapter else model).requires_grad_(False)


def model_class(config: Config) -> Any:
    """Returns the class that builds a model. Some language models come only inside one that also reads images."""
    outer, inner = (type(part) in MODEL_FOR_CAUSAL_LM_MAPPING for part in (config, config.get_text_config()))
    is_wrapped = inner and not outer and not hasattr(config, "auto_map")
    return AutoModelForImageTextToText if is_wrapped else AutoModelForCausalLM


def find_files(name: str) -> ModelFiles:
    """Returns the files behind a folder or a name on the hub. Of a whole model, only the config is downloaded."""
    named = _find(name)
    if not (path := named.folder / ADAPTER_CONFIG).exists():
        return ModelFiles(named, named, None)
    try:
        config = dict(json.loads(path.read_text(encoding="utf-8")))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged ({first_line(error)}).") from error
    for file in Adapter.WEIGHTS:
        if (named.folder / file).exists() or (not named.is_local and _download(named, file)):
            adapter = Adapter(name, config, named.folder / file)
            return ModelFiles(named, _base_of(named, config), adapter)
    raise UserError(f"{name} has an {ADAPTER_CONFIG}, and no {Adapter.WEIGHTS[0]} beside it.")


def repository_of(name: str) -> str:
    """Returns the name without the `@REVISION` that picks a checkpoint along a training run on the hub."""
    return name if Path(name).is_dir() else name.partition("@")[0]


def _base_of(adapter: Source, config: dict[str, Any]) -> Source:
    """Returns the model that the adapter's config names. One in the adapter's folder may hold the adapter already."""
    if adapter.is_local and (adapter.folder / "config.json").exists() and adapter.weight_files:
        raise UserError(
            f"{adapter.name} holds both a whole model and an adapter, and nothing says whether they are merged. If "
            f"they are, or if you want the model alone, move {ADAPTER_CONFIG} out of the folder. If they are not, "
            "move the adapter_* files to a folder of their own, name the model's folder under "
            "base_model_name_or_path there, and give the adapter's folder."
        )
    advice = f"Name the model that it adapts under base_model_name_or_path in its {ADAPTER_CONFIG}."
    if not (name := config.get("base_model_name_or_path")):
        raise UserError(f"{adapter.name} is an adapter without a base model. {advice}")
    if config.get("revision") and not Path(name).is_dir():
        name = f"{name}@{config['revision']}"
    try:
        base = _find(name)
    except UserError as error:
        raise UserError(f"{adapter.name} is an adapter, and its base model was not found. {error} {advice}") from error
    if (base.folder / ADAPTER_CONFIG).exists():
        raise UserError(f"{adapter.name} adapts {name}, which has an adapter itself. Merge that one first. {advice}")
    return base


def _find(name: str) -> Source:
    if Path(name).is_dir():
        if not any(Path(name, file).is_file() for file in ("config.json", ADAPTER_CONFIG)):
            raise UserError(f"The folder {name} holds no model: it has no config.json, and no {ADAPTER_CONFIG}.")
        return Source(name, Path(name))
    repository, _, revision = name.partition("@")
    try:
        try:
            config = huggingface_hub.hf_hub_download(repository, "config.json", revision=revision or None)
            find_adapter_config_file(repository, revision=Path(config).parent.name)  # downloads it if there is one
        except EntryNotFoundError:
            config = huggingface_hub.hf_hub_download(repository, ADAPTER_CONFIG, revision=revision or None)
    except HFValidationError as error:
        raise UserError(f"There is no model {name}: it is neither a folder nor a name on the hub.") from error
    except OSError as error:
        raise UserError(
            f"There is no model {name}: it is not a folder, and the hub did not give it. Check the name and the "
            f"connection, and for a gated model run `hf auth login`. ({first_line(error)})"
        ) from error
    return Source(name, Path(config).parent)


def _download(source: Source, file: str) -> bool:
    """Fetches a file into the source's folder, and returns whether the hub has it."""
    repository, commit = repository_of(source.name), source.folder.name
    if (cached := huggingface_hub.try_to_load_from_cache(repository, file, revision=commit)) is not None:
        return isinstance(cached, str)  # the cache also remembers which files there are not
    try:
        huggingface_hub.hf_hub_download(repository, file, revision=commit)
    except RemoteEntryNotFoundError:
        return False
    except OSError as error:
        raise UserError(f"The hub did not give {file} of {source.name} ({first_line(error)}).") from error
    return True
