(* Moves one bias on a boiler's air curves: to denox's value, or back to the operator's own. A bias that
   caused a hand-back must not stay, so it is never held as a reagent flow is.
   Use one instance for each bias, all on one watchdog. Interlocks and manual control act after it. *)
FUNCTION_BLOCK DenoxBias
VAR_INPUT
    Remote : BOOL;          (* from DenoxWatchdog *)
    OwnBias : REAL;         (* the operator's, or zero; it must not track Bias *)
    ReturnPerMinute : REAL; (* as fast as the boiler's maker allows *)
    BiasLow : REAL;         (* the site file's range *)
    BiasHigh : REAL;
    MaxMove : REAL;         (* the site file's max_move *)
    CycleSeconds : REAL;
    ScanSeconds : REAL;
END_VAR
VAR_IN_OUT
    Setpoint : REAL;        (* the setpoint's address in the site file *)
    Bias : REAL;            (* what the DCS adds to its curve *)
END_VAR
VAR
    Allowance : REAL := 0.0;
    Move : REAL;
END_VAR

(* A second fence behind denox's own guard: one full move is earned in each cycle. *)
Allowance := MIN(Allowance + MaxMove * ScanSeconds / CycleSeconds, MaxMove);

IF NOT Remote THEN
    Move := ReturnPerMinute * ScanSeconds / 60.0;
    Bias := Bias + LIMIT(-Move, OwnBias - Bias, Move);
    (* denox takes over from this value, and a write that lands after a shed is wiped out here. *)
    Setpoint := Bias;
ELSIF Setpoint >= BiasLow AND Setpoint <= BiasHigh THEN
    (* NaN fails both comparisons, so it holds the bias as a value out of range does. *)
    Move := LIMIT(-Allowance, Setpoint - Bias, Allowance);
    Allowance := Allowance - ABS(Move);
    Bias := Bias + Move;
END_IF;
END_FUNCTION_BLOCK
