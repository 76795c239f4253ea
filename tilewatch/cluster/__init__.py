"""A crew of Dask workers. Only `address`, `link` and `worker` import Dask."""

from importlib.util import find_spec

from tilewatch.model.errors import TilewatchError


def require_dask() -> None:
    if not find_spec("distributed"):
        raise TilewatchError("a cluster needs the extra tilewatch[cluster]; run `pip install distributed`")
