apiVersion: v2
name: undome
description: Removes dome reflections from camera streams, spread over a fleet of GPU nodes
type: application
version: 0.1.0
appVersion: "0.1.0"
