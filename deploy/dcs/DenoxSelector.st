(* Chooses one reagent flow demand: denox's, the local NOx loop's, or plain ratio control while the NOx
   reading is suspect. Each starts from the present demand, so no change-over bumps.
   Use one instance for each setpoint. Interlocks act after it, on the valve. *)
FUNCTION_BLOCK DenoxSelector
VAR_INPUT
    Remote : BOOL;          (* from DenoxWatchdog *)
    NoxSuspect : BOOL;      (* purge, calibration, fault or bad quality; keep it false in manual *)
    LocalDemand : REAL;     (* the local loop's output, or the operator's in manual *)
    MolarLoad : REAL;       (* flue flow times inlet NOx, or the best stand-in; any unit *)
    DemandLow : REAL;       (* the site file's range *)
    DemandHigh : REAL;
    MaxMove : REAL;         (* the site file's max_move *)
    CycleSeconds : REAL;
    ScanSeconds : REAL;
END_VAR
VAR_IN_OUT
    Setpoint : REAL;        (* the setpoint's address in the site file *)
END_VAR
VAR_OUTPUT
    Demand : REAL;          (* to the flow loop *)
    Track : BOOL;           (* the local loop must track Demand *)
END_VAR
VAR
    LastLoad : REAL := 0.0;
    Allowance : REAL := 0.0;
    Move : REAL;
END_VAR

(* A second fence behind denox's own guard: one full move is earned in each cycle. *)
Allowance := MIN(Allowance + MaxMove * ScanSeconds / CycleSeconds, MaxMove);

IF Remote THEN
    (* NaN fails both comparisons, so it holds the demand as a value out of range does. *)
    IF Setpoint >= DemandLow AND Setpoint <= DemandHigh THEN
        Move := LIMIT(-Allowance, Setpoint - Demand, Allowance);
        Allowance := Allowance - ABS(Move);
        Demand := Demand + Move;
    END_IF;
ELSIF NoxSuspect AND Demand > 0.0 THEN
    IF MolarLoad > 0.0 AND LastLoad > 0.0 THEN
        Demand := LIMIT(DemandLow, Demand * MolarLoad / LastLoad, DemandHigh);
    END_IF;
ELSE
    Demand := LocalDemand;
END_IF;

(* denox takes over from this value, and a write that lands after a shed is wiped out here. *)
IF NOT Remote THEN
    Setpoint := Demand;
END_IF;
IF MolarLoad > 0.0 THEN
    LastLoad := MolarLoad;
END_IF;
Track := Remote OR NoxSuspect;
END_FUNCTION_BLOCK
