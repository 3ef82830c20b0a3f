"""Sends stored events on from the hub: alerts to webhooks, and everything to an MQTT broker."""
