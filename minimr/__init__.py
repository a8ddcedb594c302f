"""Code shared by the master, workers and client. The API entry point is `minimr.client.Cluster`."""

import pkgutil

# In a source checkout, master/, worker/ and client/ are siblings of this directory. If the checkout
# is on `sys.path`, extending `__path__` resolves them through the installed package.
__path__ = pkgutil.extend_path(__path__, __name__)
__version__ = "0.2.0"
