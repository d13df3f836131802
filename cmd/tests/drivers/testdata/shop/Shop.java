import com.zaxxer.hikari.HikariDataSource;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Savepoint;
import java.util.Scanner;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.springframework.jdbc.core.ConnectionCallback;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.transaction.support.TransactionTemplate;

/** The shop with HikariCP, under plain JDBC or Spring's transactions. shop_test.go describes the requests. */
public class Shop {
    static final String PRICE = "SELECT price FROM product WHERE id = ?";
    static final HikariDataSource pool = new HikariDataSource();
    static boolean spring;

    public static void main(String[] args) {
        spring = args[0].equals("spring");
        pool.setJdbcUrl(String.format("jdbc:postgresql://%s:%s/%s",
            System.getenv("PGHOST"), System.getenv("PGPORT"), System.getenv("PGDATABASE")));
        pool.setUsername(System.getenv("PGUSER"));
        pool.setPassword(System.getenv("PGPASSWORD"));
        pool.setAutoCommit(spring); // Spring turns it off for each transaction
        int shops = Integer.parseInt(System.getenv("SHOPS"));
        ExecutorService threads = Executors.newFixedThreadPool(shops);
        try (pool; Scanner in = new Scanner(System.in)) {
            while (in.hasNextLine()) {
                String request = in.nextLine();
                if (request.equals("extras")) {
                    System.out.println(transaction(Shop::extras));
                    continue;
                }
                var answers = IntStream.range(0, shops)
                    .mapToObj(shop -> CompletableFuture.supplyAsync(() -> transaction(conn -> handle(conn, request, shop)), threads))
                    .toList();
                System.out.println(answers.stream().map(CompletableFuture::join).collect(Collectors.joining(", ")));
            }
        } finally {
            threads.shutdown();
        }
    }

    static String transaction(ConnectionCallback<String> work) {
        if (spring) {
            return new TransactionTemplate(new JdbcTransactionManager(pool)).execute(status -> new JdbcTemplate(pool).execute(work));
        }
        try (Connection conn = pool.getConnection()) {
            String answer = work.doInConnection(conn);
            conn.commit();
            return answer;
        } catch (SQLException e) {
            throw new IllegalStateException(e);
        }
    }

    static String handle(Connection conn, String request, int shop) throws SQLException {
        String answer = number(conn, PRICE, 100 * shop + 1)
            + " " + number(conn, "SELECT count(*) FROM product WHERE shop = ?", shop)
            + " " + number(conn, "SELECT count(*) FROM purchase JOIN product p ON p.id = product_id WHERE p.shop = ?", shop);
        if (request.equals("buy")) {
            number(conn, "INSERT INTO purchase (shop, product_id) VALUES (?, ?) RETURNING id", shop, 100 * shop + 1);
            answer += " " + number(conn, "SELECT count(*) FROM purchase WHERE shop = ?", shop);
        }
        return answer;
    }

    /** Rolls back to a savepoint that was made before the transaction had a server. */
    static String extras(Connection conn) throws SQLException {
        int before = number(conn, PRICE, 1);
        Savepoint savepoint = conn.setSavepoint();
        int changed = number(conn, "UPDATE product SET price = 5 WHERE id = ? RETURNING price", 1);
        conn.rollback(savepoint);
        String prices = before + " " + changed + " " + number(conn, PRICE, 1);
        return prices.equals("2 5 2") ? "ok" : prices;
    }

    static int number(Connection conn, String sql, int... parameters) throws SQLException {
        try (PreparedStatement statement = conn.prepareStatement(sql)) {
            for (int i = 0; i < parameters.length; i++) {
                statement.setInt(i + 1, parameters[i]);
            }
            ResultSet rows = statement.executeQuery();
            rows.next();
            return rows.getInt(1);
        }
    }
}
