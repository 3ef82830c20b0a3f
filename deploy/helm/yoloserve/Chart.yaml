apiVersion: v2
name: yoloserve
description: YOLO detectors over HTTP, as an autoscaling KubeRay RayService
type: application
version: 0.2.0
appVersion: "0.2.0"
