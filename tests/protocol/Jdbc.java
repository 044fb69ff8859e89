import java.math.BigDecimal;
import java.sql.*;
import java.time.*;
import java.util.*;

/** What applications and their connection pools ask of pgjdbc. */
public class Jdbc {
    public static void main(String[] args) throws Exception {
        try (Connection connection = DriverManager.getConnection(args[0] + "&ApplicationName=test");
             Statement statement = connection.createStatement()) {
            check(true, connection.isValid(0));
            check(Connection.TRANSACTION_READ_COMMITTED, connection.getTransactionIsolation());
            connection.setTransactionIsolation(Connection.TRANSACTION_READ_COMMITTED);
            connection.setClientInfo("ApplicationName", "renamed");
            check("renamed", connection.getClientInfo("ApplicationName"));
            connection.setSchema("public");
            check("public", connection.getSchema());
            statement.execute("CREATE TABLE t (id int PRIMARY KEY, name varchar(20), total numeric(10,2), paid boolean,"
                + " photo bytea, born date, wall timestamp, instant timestamptz, token uuid) ASYNCEVENTLISTENER (audit)");
            try (CallableStatement call = connection.prepareCall("{call sys.start_async_event_listener(?)}")) {
                call.setString(1, "audit");
                call.execute();
            }
            values(connection);
            transactions(connection, statement);

            // A zone-less literal is in the JVM's zone, as with PostgreSQL.
            statement.execute("UPDATE t SET instant = '2027-07-01 12:00' WHERE id = 1");
            check("2027-07-01 12:00:00-04", one(statement.executeQuery("SELECT instant FROM t WHERE id = 1")).getString(1));

            try (PreparedStatement all = connection.prepareStatement("SELECT * FROM t WHERE id = 1")) {
                for (int i = 0; i < 8; i++) all.executeQuery().close();
                statement.execute("ALTER TABLE t ADD COLUMN late int");
                check(10, all.executeQuery().getMetaData().getColumnCount());
            }
            statement.execute("CREATE TABLE keyed (id serial PRIMARY KEY, name text)");
            statement.executeUpdate("INSERT INTO keyed (name) VALUES ('a')", Statement.RETURN_GENERATED_KEYS);
            check(1, one(statement.getGeneratedKeys()).getInt(1));
            statement.execute("CALL SYS.WAIT_FOR_SENDER_QUEUE_FLUSH('audit', true, 100)");
        }
        System.out.println("done");
    }

    /** After five uses the driver prepares a statement on the server and turns to binary values. */
    static void values(Connection connection) throws SQLException {
        Timestamp time = Timestamp.valueOf("2027-07-01 23:30:00.123456");
        Object[] row = {null, "Zo\u00eb", new BigDecimal("19.90"), true, new byte[] {0, -1},
            java.sql.Date.valueOf("1999-12-31"), time, time, UUID.randomUUID()};
        try (PreparedStatement insert = connection.prepareStatement("INSERT INTO t VALUES (?,?,?,?,?,?,?,?,?)")) {
            for (int id = 0; id < 300; id++) {
                row[0] = id;
                for (int i = 0; i < row.length; i++) insert.setObject(i + 1, row[i]);
                insert.addBatch();
            }
            check(300, Arrays.stream(insert.executeBatch()).sum());
        }
        try (PreparedStatement select = connection.prepareStatement("SELECT * FROM t WHERE id = ANY(?)")) {
            for (int id = 0; id < 8; id++) {
                row[0] = id;
                select.setObject(1, new int[] {id, -1});
                ResultSet found = one(select.executeQuery());
                for (int i = 0; i < row.length; i++) check(row[i], found.getObject(i + 1));
                check(time.toLocalDateTime(), found.getObject("wall", LocalDateTime.class));
                check("varchar", found.getMetaData().getColumnTypeName(2));
            }
        }
    }

    static void transactions(Connection connection, Statement statement) throws SQLException {
        connection.setAutoCommit(false);
        statement.executeUpdate("DELETE FROM t WHERE id >= 250");
        Savepoint savepoint = connection.setSavepoint();
        check("23505", failure(statement, "INSERT INTO t (id) VALUES (1)"));
        connection.rollback(savepoint);
        connection.commit();

        connection.setReadOnly(true);
        statement.setFetchSize(40);
        int count = 0;
        for (ResultSet rows = statement.executeQuery("SELECT id FROM t"); rows.next(); ) count++;
        check(250, count);
        check("25006", failure(statement, "DELETE FROM t"));
        connection.rollback();
        connection.setReadOnly(false);
        connection.setAutoCommit(true);
    }

    static ResultSet one(ResultSet rows) throws SQLException {
        check(true, rows.next());
        return rows;
    }

    static String failure(Statement statement, String sql) {
        try {
            statement.execute(sql);
            return "no error";
        } catch (SQLException error) {
            return error.getSQLState();
        }
    }

    static void check(Object expected, Object got) {
        if (!Objects.deepEquals(expected, got)) throw new AssertionError("expected " + expected + ", got " + got);
    }
}
