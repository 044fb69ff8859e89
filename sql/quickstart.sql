-- A table whose changes are printed by the server. It needs nothing else:
--   aftercommit serve --init sql/quickstart.sql

CREATE ASYNCEVENTLISTENER console (
  LISTENERCLASS 'FileWriter'
  INITPARAMS 'path=-'
  MANUALSTART false
  BATCHTIMEINTERVAL 100
);

CREATE TABLE orders (
  id       int PRIMARY KEY,
  customer text NOT NULL,
  total    numeric(8, 2)
) ASYNCEVENTLISTENER (console);

INSERT INTO orders VALUES (1, 'Acme', 19.90), (2, 'Globex', 250.00);
UPDATE orders SET total = total + 5 WHERE id = 1;
DELETE FROM orders WHERE id = 2;

CALL SYS.WAIT_FOR_SENDER_QUEUE_FLUSH('console', true, 60);
