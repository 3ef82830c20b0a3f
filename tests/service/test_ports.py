import socket

from yoloserve.service.ray.local import reserve_ports


def test_a_reserved_port_is_kept_for_the_server_that_asks_for_it():
    ports = set(map(int, reserve_ports(50)))
    assert len(ports) == 50
    for _ in range(5000):
        with socket.create_server(("127.0.0.1", 0)) as other:
            assert other.getsockname()[1] not in ports
    for port in ports:
        with socket.create_server(("127.0.0.1", port)) as server:
            socket.create_connection(("127.0.0.1", port)).close()
            server.accept()[0].close()
