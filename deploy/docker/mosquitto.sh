#!/bin/sh
# Runs Mosquitto on the folder that denox writes, and has it reload after each enrolment.
set -eu

folder=${1:?give the broker folder of the cloud home}
fingerprint() { cat "$folder/passwords" "$folder/broker.crt" | cksum; }

seen=$(fingerprint)
mosquitto -c "$folder/mosquitto.conf" &
broker=$!
trap 'kill "$broker"' TERM INT

while kill -0 "$broker" 2>/dev/null; do
    sleep 1
    now=$(fingerprint)
    if [ "$now" != "$seen" ]; then
        seen=$now
        kill -HUP "$broker"
    fi
done
wait "$broker"
