import java.sql.BatchUpdateException;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import javax.sql.rowset.serial.SerialBlob;

/** Work for pgjdbc. */
public class JdbcClient {
    static final String INSERT = "INSERT INTO item (owner, n) VALUES (?, ?)";
    static final String COUNT = "SELECT count(*) FROM item WHERE owner = ?";

    public static void main(String[] args) throws Exception {
        try (Connection conn = connect()) {
            conn.createStatement().execute(
                "CREATE TABLE item (id serial PRIMARY KEY, owner int, n int, UNIQUE (owner, n));"
                    + "CREATE TABLE file (owner int, content oid)");
        }
        List<Callable<Void>> jobs = new ArrayList<>();
        for (int i = 0; i < Integer.parseInt(System.getenv("CLIENTS")); i++) {
            int owner = i;
            jobs.add(() -> {
                try (Connection conn = connect()) {
                    setUp(conn, owner);
                    prepared(conn, owner);
                    batches(conn, owner);
                    largeObject(conn, owner);
                    readOnly(conn, owner);
                    expect(conn.getClientInfo("ApplicationName"), "client" + owner);
                }
                return null;
            });
        }
        ExecutorService threads = Executors.newCachedThreadPool();
        try {
            for (Future<Void> job : threads.invokeAll(jobs)) {
                job.get();
            }
        } finally {
            threads.shutdown();
        }
    }

    /** Does what a connection pool and an ORM do with a new connection. */
    static void setUp(Connection conn, int owner) throws SQLException {
        expect(conn.isValid(60), true);
        conn.setClientInfo("ApplicationName", "client" + owner);
        conn.setSchema("public");
        int level = owner % 2 == 0 ? Connection.TRANSACTION_READ_COMMITTED : Connection.TRANSACTION_REPEATABLE_READ;
        conn.setTransactionIsolation(level);
        expect(conn.getTransactionIsolation(), level);
        expect(conn.getSchema(), "public");
        expect(first(conn.getMetaData().getPrimaryKeys(null, "public", "item")).getString("COLUMN_NAME"), "id");
        expect(first(conn.getMetaData().getColumns(null, "public", "file", "content")).getString("TYPE_NAME"), "oid");
    }

    /** Passes the threshold at which statements get names and binary results. */
    static void prepared(Connection conn, int owner) throws SQLException {
        for (int n = 0; n < 20; n++) {
            try (PreparedStatement insert = conn.prepareStatement(INSERT, Statement.RETURN_GENERATED_KEYS)) {
                insert.setInt(1, owner);
                insert.setInt(2, n);
                expect(insert.executeUpdate(), 1);
                int id = first(insert.getGeneratedKeys()).getInt("id");
                expect(number(conn, "SELECT n FROM item WHERE id = ?", id), n);
            }
        }
    }

    static void batches(Connection conn, int owner) throws SQLException {
        try (PreparedStatement insert = conn.prepareStatement(INSERT)) {
            insert.setInt(1, owner);
            for (int n = 20; n < 1000; n++) {
                insert.setInt(2, n);
                insert.addBatch();
            }
            expect(Arrays.stream(insert.executeBatch()).sum(), 980);

            conn.setAutoCommit(false);
            for (int n : new int[] {-1, 0, -2}) {
                insert.setInt(2, n);
                insert.addBatch();
            }
            try {
                insert.executeBatch();
                throw new AssertionError("a duplicate was accepted");
            } catch (BatchUpdateException e) {
                expect(e.getSQLState(), "23505");
            }
            conn.rollback();
        }
        conn.setAutoCommit(true);
        expect(number(conn, COUNT, owner), 1000);
    }

    /** Writes a large object, and reads it in a plain and in a read-only transaction. */
    static void largeObject(Connection conn, int owner) throws SQLException {
        byte[] content = new byte[300_000];
        new Random(owner).nextBytes(content);
        conn.setAutoCommit(false);
        try (PreparedStatement insert = conn.prepareStatement("INSERT INTO file VALUES (?, ?)")) {
            insert.setInt(1, owner);
            insert.setBlob(2, new SerialBlob(content));
            insert.executeUpdate();
        }
        conn.commit();
        for (boolean readOnly : new boolean[] {false, true}) {
            conn.setReadOnly(readOnly);
            try (PreparedStatement select = conn.prepareStatement("SELECT content FROM file WHERE owner = ?")) {
                select.setInt(1, owner);
                expect(Arrays.equals(first(select.executeQuery()).getBlob(1).getBytes(1, content.length), content), true);
            }
            conn.commit();
        }
    }

    static void readOnly(Connection conn, int owner) throws SQLException {
        conn.setReadOnly(true);
        for (int round = 0; round < 7; round++) {
            try (PreparedStatement select = conn.prepareStatement("SELECT n FROM item WHERE owner = ? ORDER BY n")) {
                select.setInt(1, owner);
                select.setFetchSize(64);
                int n = 0;
                for (ResultSet rows = select.executeQuery(); rows.next(); n++) {
                    expect(rows.getInt(1), n);
                    if (n == 500) {
                        expect(number(conn, COUNT, owner), 1000);
                    }
                }
                expect(n, 1000);
            }
            conn.commit();
        }
        try {
            conn.createStatement().execute("DELETE FROM item");
            throw new AssertionError("a read-only connection wrote");
        } catch (SQLException e) {
            expect(e.getSQLState(), "25006");
        }
        conn.rollback();
        conn.setReadOnly(false);
        expect(conn.createStatement().executeUpdate("DELETE FROM item WHERE owner = " + owner), 1000);
        conn.commit();
    }

    static Connection connect() throws SQLException {
        String url = String.format("jdbc:postgresql://%s:%s/%s",
            System.getenv("PGHOST"), System.getenv("PGPORT"), System.getenv("PGDATABASE"));
        return DriverManager.getConnection(url, System.getenv("PGUSER"), System.getenv("PGPASSWORD"));
    }

    static int number(Connection conn, String sql, int parameter) throws SQLException {
        try (PreparedStatement select = conn.prepareStatement(sql)) {
            select.setInt(1, parameter);
            return first(select.executeQuery()).getInt(1);
        }
    }

    static ResultSet first(ResultSet rows) throws SQLException {
        expect(rows.next(), true);
        return rows;
    }

    static <T> void expect(T got, T want) {
        if (!want.equals(got)) {
            throw new AssertionError("got " + got + ", want " + want);
        }
    }
}
