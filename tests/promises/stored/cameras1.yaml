version: 1
cameras:
  door:
    model: wide
    classes: [red, green]
    confidence: 0.4
    class_confidence: {green: 0.999}
    iou: 0.5
    agnostic: false
    max_detections: 10
    size: 384x256
    lines:
      entrance: [192, 0, 192, 256]
    zones:
      porch: [192, 0, 384, 0, 384, 256, 192, 256]
  yard: http://127.0.0.1:CAMERA_PORT/video.mjpg
  gate.2:
    url: rtsp://viewer:secret@127.0.0.1:CLOSED_PORT/stream1
    transport: udp
    tile: 640
    overlap: 0.1
