"""What the owner sends to a worker."""

import struct

ANSWER = struct.Struct("<q")
"""`FLUSHED`, or as the last thing on a connection a receipt: how many records were taken from it.

Only Linux can make every send that is too late fail. Elsewhere one may succeed and never be read,
and the receipt lets its worker count it as lost.
"""

FLUSHED = -1
