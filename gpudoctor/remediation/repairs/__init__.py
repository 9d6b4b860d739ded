"""From a report and a survey of the machine to a plan. No I/O."""
