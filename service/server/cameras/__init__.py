"""Cameras in a server. A picture leaves the host that reads its camera only as a preview.

CameraHost ── counts, numbered frames ──> hub ── frames that clients want ──> replica: Listeners
"""
