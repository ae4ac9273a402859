<?php
// /?sleep=2.5 is answered after so many seconds. A signal would cut a single sleep short.
for ($until = microtime(true) + (float) ($_GET["sleep"] ?? 0); microtime(true) < $until;) {
    usleep(20000);
}
echo "ok";
