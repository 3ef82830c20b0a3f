"""Cameras in a server of many replicas. Frames never leave the replica that reads their camera.

replica: Cameras ──report──> Switchboard ──mail──> replica: Cameras ──> Listeners ──> clients
                 <──leases──   (Leases)
"""
