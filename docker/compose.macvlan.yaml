# A camera with an address of its own on the LAN, for UniFi Protect, which takes one ONVIF camera for each address.
# Save the config from docs/recorders.md as config/lobby.yaml beside this file. Then, with your network's values:
#
#   export LAN_INTERFACE=eth0 LAN_SUBNET=192.168.1.0/24 LAN_GATEWAY=192.168.1.1 LOBBY_ADDRESS=192.168.1.201
#   UNDOME_CAMERA_PASSWORD=... UNDOME_PASSWORD=... docker compose -f docker/compose.macvlan.yaml up -d
#
# For each further camera, copy the service `lobby`, with another config, volume and address.

services:
  lobby:
    extends: {file: compose.yaml, service: undome}
    command: serve /config/lobby.yaml
    ports: !reset []
    volumes:
      - lobby:/data
      - ./config:/config:ro
    networks:
      lan:
        ipv4_address: ${LOBBY_ADDRESS:?choose a free address that the DHCP server does not give out}

networks:
  lan:
    driver: macvlan
    driver_opts:
      parent: ${LAN_INTERFACE:?name this machine's wired interface}
    ipam:
      config:
        - subnet: ${LAN_SUBNET:?such as 192.168.1.0/24}
          gateway: ${LAN_GATEWAY:?the router's address}

volumes:
  lobby:
