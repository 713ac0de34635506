import socket

import pytest

if [name for _, name in socket.if_nameindex()] != ["lo"]:
    pytest.exit("Galaxy's code runs only in a network namespace: use make test-galaxy-conf", 2)
