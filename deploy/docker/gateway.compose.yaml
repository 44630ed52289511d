# One gateway. UNIT_FOLDER holds site.toml, model.denox and the files of `denox cloud enrol`,
# readable by user 1883. The agent only connects outward, so no port is published.
name: denox-gateway

services:
  gateway:
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
      target: gateway
    init: true
    restart: unless-stopped
    stop_grace_period: 20s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    mem_limit: 512m
    tmpfs: [/tmp]
    volumes:
      - ${UNIT_FOLDER:?set it to the folder of the site file}:/etc/denox:ro
      - state:/var/lib/denox

volumes:
  state:
