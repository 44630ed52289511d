(* Decides whether the DCS follows denox. Call it once a scan, before DenoxSelector.
   It is the only thing that notices a dead gateway, so closed-loop mode must not run without it. *)
FUNCTION_BLOCK DenoxWatchdog
VAR_INPUT
    Ready : BOOL;           (* dcs.ready, written by denox *)
    Heartbeat : INT;        (* dcs.heartbeat, written by denox *)
    Interlocked : BOOL;     (* a trip, or the flow loop out of cascade *)
    CycleSeconds : REAL;    (* the site file's cycle *)
    ScanSeconds : REAL;     (* since the last call *)
END_VAR
VAR_IN_OUT
    Enable : BOOL;          (* dcs.enable: only the operator sets it; do not retain it over a restart *)
END_VAR
VAR_OUTPUT
    Remote : BOOL;          (* follow denox's setpoint *)
    Offered : BOOL;         (* show the operator that denox can be switched on *)
    Shed : BOOL;            (* true for one scan when Enable is cleared here: latch an alarm on it *)
END_VAR
VAR
    LastBeat : INT := 0;
    SilentSeconds : REAL := 1.0E9;
END_VAR

IF Heartbeat <> LastBeat THEN
    SilentSeconds := 0.0;
ELSE
    SilentSeconds := MIN(SilentSeconds + ScanSeconds, 1.0E9);
END_IF;
LastBeat := Heartbeat;

Offered := Ready AND SilentSeconds < 3.0 * CycleSeconds AND NOT Interlocked;
Shed := Enable AND NOT Offered;
IF Shed THEN
    Enable := FALSE;
END_IF;
Remote := Enable;
END_FUNCTION_BLOCK
