"""The strings that the clients hold most often, out of any that they might hold."""

from tfbackend import namespaces
from tfbackend.analytics.heavy_hitters import iblt as iblt

namespaces.publish(__name__, submodules="iblt")
